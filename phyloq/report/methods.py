"""How the results were made, in words for a paper, and the sources of those methods."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from phyloq.core.version import __version__
from phyloq.report.blocks import Listing, Section
from phyloq.report.results import Results

_SOURCES = {
    "pruning": "Felsenstein (1981), Journal of Molecular Evolution 17:368: the pruning likelihood.",
    "JC": "Jukes and Cantor (1969), in Mammalian Protein Metabolism: the JC model.",
    "K80": "Kimura (1980), Journal of Molecular Evolution 16:111: the K80 model.",
    "HKY": "Hasegawa, Kishino and Yano (1985), Journal of Molecular Evolution 22:160: the HKY model.",
    "TN93": "Tamura and Nei (1993), Molecular Biology and Evolution 10:512: the TN93 model.",
    "GTR": "Tavaré (1986), Lectures on Mathematics in the Life Sciences 17:57: the GTR model.",
    "LG": "Le and Gascuel (2008), Molecular Biology and Evolution 25:1307: the LG matrix.",
    "WAG": "Whelan and Goldman (2001), Molecular Biology and Evolution 18:691: the WAG matrix.",
    "JTT": "Jones, Taylor and Thornton (1992), Computer Applications in the Biosciences 8:275: the JTT "
    "matrix.",
    "+G": "Yang (1994), Journal of Molecular Evolution 39:306: gamma rates across sites.",
    "+R": "Yang (1995), Genetics 139:993: free rate classes.",
    "+ASC": "Lewis (2001), Systematic Biology 50:913: the correction for variable sites only.",
    "bootstrap": "Felsenstein (1985), Evolution 39:783: the bootstrap for trees.",
    "rell": "Kishino, Miyata and Hasegawa (1990), Journal of Molecular Evolution 31:151: resampling the "
    "sites' log-likelihoods.",
    "alrt": "Guindon et al. (2010), Systematic Biology 59:307: the SH-like approximate likelihood-ratio "
    "test.",
    "discrete": "Monti, Ji, Shao and Suchard, 'Nonparametric Modeling of Continuous-Time Markov Chains with "
    "Scalable Exact and Approximate Gradients', arXiv:2511.03954.",
    "jumps": "Minin and Suchard (2008), Journal of Mathematical Biology 56:391: expected numbers of jumps.",
    "log-linear": "Lemey et al. (2014), PLoS Pathogens 10:e1003932: log-linear rates.",
    "pair": "Pagel (1994), Proceedings of the Royal Society B 255:37: dependence between two traits.",
    "BM": "Felsenstein (1985), The American Naturalist 125:1: Brownian motion on a tree.",
    "OU": "Hansen (1997), Evolution 51:1341: the Ornstein-Uhlenbeck model of adaptation.",
    "drift": "Monti, Holbrook, Glatt-Holtz and Suchard, 'Stable Matrix Parametrizations and Structured "
    "Adjoints for Ornstein-Uhlenbeck Processes', a manuscript.",
    "qt": "Senderov, the Q-T-Birds project, github.com/vsenderov/qtbirds.webppl: the QT model.",
    "relaxed": "Didelot, Siveroni and Volz (2021), Molecular Biology and Evolution 38:307: the additive "
    "relaxed clock.",
    "birth-death": "Stadler (2010), Journal of Theoretical Biology 267:396: the birth-death prior with "
    "sampling.",
    "nuts": "Hoffman and Gelman (2014), Journal of Machine Learning Research 15:1593: the No-U-Turn sampler.",
    "r_hat": "Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Bayesian Analysis 16:667: R-hat and "
    "ESS.",
    "stones": "Xie, Lewis, Fan, Kuo and Chen (2011), Systematic Biology 60:150: stepping stones.",
}
_Sentence = tuple[str, list[str]]
"""Text, and the keys of its sources."""
_SUPPORT = {
    "SH-aLRT": ("the SH-like approximate likelihood-ratio test", ["alrt"]),
    "bootstrap": ("a fast bootstrap of the sites' log-likelihoods", ["bootstrap", "rell"]),
    "standard bootstrap": ("the standard bootstrap", ["bootstrap"]),
}


def sections(results: Results) -> Iterator[Section]:
    data = results.data
    provenance = data.get("provenance", {})
    program = f"phyloq {provenance.get('version', __version__)}"
    sentences: list[_Sentence] = [(f"The fits were run as one batch with {program}.", [])]
    if results.kind == "simulation":
        sentences = [(f"The data were simulated with {program}, under the model above.", [])]
    elif results.kind == "fit":
        sentences = [(f"Data for {data['data']['num_tips']:,} tips were analysed with {program}.", [])]
        sentences += [*_models(data), *_tree(results), *_inference(data)]
    if "seed" in provenance:
        sentences.append((f"The random seed was {provenance['seed']}.", []))
    keys = dict.fromkeys(key for _, sources in sentences for key in sources if key in _SOURCES)
    inputs = list(provenance.get("inputs", {}).items())
    yield Section(
        "Methods",
        [" ".join(sentence for sentence, _ in sentences)],
        tables=[Listing(["Input", "SHA-256 of its content"], inputs)] if inputs else [],
        code=shlex.join(provenance.get("command", [])),
        references=[f"{program}.", *(_SOURCES[key] for key in keys)],
    )


def _models(data: dict[str, Any]) -> Iterator[_Sentence]:
    model, sizes = data["model"], data["data"]
    if "num_sites" in sizes:
        description = model.get("sequence") or model["qt"]
        terms = re.findall(r"\+ASC|\+[GR]|\b[A-Z][A-Z0-9]+\b", description)
        ranking = data.get("model_ranking")
        sentence = f"The alignment of {sizes['num_sites']:,} {sizes['alphabet']} sites"
        if "sequence" in model:
            chosen = f", chosen by BIC from {len(ranking)} models" if ranking else ""
            yield f"{sentence} was modelled as {description}{chosen}.", ["pruning", *terms]
        if "qt" in model:
            subject = "The gene" if "sequence" in model else sentence
            yield (
                f"{subject} and the phenotype were modelled jointly with QT ({model['qt']}).",
                ["qt", "pruning", *terms],
            )
    if "discrete" in model and "discrete" in data:
        sources = ["pruning", "discrete", "jumps", data["discrete"]["model"]]
        sources += ["pair"] * any(name.startswith("discrete.") for name in data["tests"])
        yield f"The discrete trait followed a continuous-time Markov chain ({model['discrete']}).", sources
    if "continuous" in model:
        is_ou = "drift" in data.get("continuous", {})
        process = "an Ornstein-Uhlenbeck process" if is_ou else "Brownian motion"
        yield (
            f"The continuous traits followed {process}: {model['continuous']}.",
            ["OU", "drift"] if is_ou else ["BM"],
        )
    if "clock" in model:
        yield (
            f"The tree was dated with a molecular clock ({model['clock']}).",
            re.findall("relaxed|birth-death", model["clock"]),
        )


def _tree(results: Results) -> Iterator[_Sentence]:
    data = results.data
    if "splits" in data:
        yield (
            "Topologies were sampled too, and the tree shown carries each split's posterior probability.",
            [],
        )
    elif data["method"] == "mcmc" and "posterior" in results.annotations:
        yield (
            "Results are averaged over trees, and the tree shown carries the posterior probability of each "
            "clade.",
            [],
        )
    elif "search" in data:
        yield "The topology was inferred from the alignment by a heuristic maximum-likelihood search.", []
    else:
        yield "The topology was taken from the given tree.", []
    if kinds := [kind for kind in data.get("support", {}).get("kinds", []) if kind in _SUPPORT]:
        names = " / ".join(_SUPPORT[kind][0] for kind in kinds)
        yield (
            f"Branch support, in percent, is from {names}.",
            [key for kind in kinds for key in _SUPPORT[kind][1]],
        )


def _inference(data: dict[str, Any]) -> Iterator[_Sentence]:
    if chains := data.get("mcmc"):
        target = "prior" if chains["prior_only"] else "posterior"
        yield (
            f"The {target} was sampled with the No-U-Turn sampler, in {chains['chains']} chains of "
            f"{chains['draws']:,} draws after warm-up, and summarised by medians and 95% highest-density "
            "intervals.",
            ["nuts", "r_hat"],
        )
        if chains["least_ess"] and chains["largest_r_hat"]:
            yield (
                f"The least effective sample size was {chains['least_ess']:,.0f}, and the largest R-hat "
                f"{chains['largest_r_hat']:.3f}.",
                [],
            )
    elif data["num_parameters"]:
        yield "Parameters were estimated by maximum likelihood, with L-BFGS on analytic gradients.", []
    else:
        yield "The likelihood was evaluated at the given parameter values.", []
    if "uncorrected" in data["parameters"].get("clock.rate", {}):
        yield (
            "The clock rate was then corrected for the bias of its joint estimate with the node dates, and "
            "checked against the root-to-tip trend.",
            [],
        )
    if intervals := data.get("intervals"):
        if intervals["method"] == "profile":
            source = "the profile likelihood"
        elif "drift" in data.get("continuous", {}):
            source = "the curvature, or the profile likelihood where that fails, at each high peak"
        else:
            source = "the curvature at the maximum"
        yield f"95% intervals come from {source}.", []
    if "marginal_likelihood" in data:
        yield "The marginal likelihood was estimated by stepping-stone sampling.", ["stones"]
    if not data["converged"]:
        yield "The run did not converge.", []
