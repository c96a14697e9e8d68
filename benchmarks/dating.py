"""Dating beside TreeTime and BEAST."""

import lzma
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import phyloq
from benchmarks.beast import beast_xml
from benchmarks.harness import DATA, fit, header, measure, part, row, write_spec
from phyloq.core.arrays import Floats
from phyloq.core.editing import reorder_tips
from phyloq.core.findings import Table
from phyloq.core.random_trees import LATEST_DATE, coalescent, named_tree
from phyloq.core.splits import mrca
from phyloq.core.tree import Tree
from phyloq.inference.diagnostics import diagnose
from phyloq.io.newick import format_newick, parse_newick
from phyloq.io.tables import read_table, write_table
from phyloq.io.trees import read_tree

SITES = 1000
ALIGNMENT, DATES, START = Path("data.fasta"), Path("dates.tsv"), Path("start.nwk")
QUIET = {"threads": 1, "quiet": True}
SPEC = {"sequence": {"model": "HKY+FQ"}, "clock": {"dates": "date"}}


class Design(NamedTuple):
    """Tips spread over ten years of a coalescent."""

    num_tips: int
    changes: float
    """On the average branch."""
    population_size: float
    wrong: float = 0.0
    """The share of the dates that are off, with a standard deviation of half a year."""


def treetime(alignment: Path, traits: Path, tree: Path) -> tuple[float, Tree, float]:
    """Its CPU time, its time tree and its rate, with its default settings."""
    run = measure("treetime", "--aln", alignment, "--tree", tree, "--dates", traits, "--outdir", "treetime")
    text = Path("treetime/timetree.nexus").read_text()
    rate = Path("treetime/molecular_clock.txt").read_text().split("--rate:")[1].split()[0]
    return run.cpu, parse_newick(text[text.index("=(") + 1 :].splitlines()[0]), float(rate)


def draw(design: Design, seed: int) -> tuple[Tree, float]:
    """Write the inputs, whose tree has the true topology but not its root. Return the true tree and rate."""
    rng, size = np.random.default_rng(seed), design.num_tips
    ages = rng.uniform(0, 10, size)
    tree = named_tree(*coalescent(ages - ages.min(), design.population_size, rng))
    rate = design.changes / SITES / tree.lengths[:-1].mean()
    Path("true.nwk").write_text(format_newick(tree))
    spec = {"sequence": {"model": "HKY{4}+FQ"}, "clock": {"dates": "date", "rate": rate}}
    data = phyloq.simulate(spec, tree="true.nwk", sites=SITES, seed=seed, prefix="data", redo=True, **QUIET)
    dates = data.traits["date"] + (rng.random(size) < design.wrong) * rng.normal(0, 0.5, size)
    write_table(DATES, Table(["name", "date"], zip(data.names, dates.tolist(), strict=True)))
    START.write_text(phyloq.fit(ALIGNMENT, tree="true.nwk", model="HKY+FQ", root="midpoint", **QUIET).tree)
    return tree, rate


def node_error(truth: Tree, estimate: Tree) -> float:
    """The root mean square error in the age of the true clades' ancestors, over the true height."""
    estimate = reorder_tips(estimate, truth.names)

    def ages(tree: Tree) -> Floats:
        """Most tips' dates are exact, and so fix the calendar."""
        depths = tree.depths()
        return np.median(depths[: truth.num_tips] - truth.depths()[: truth.num_tips]) - depths

    below = [[tip] for tip in range(truth.num_tips)]
    for node in range(truth.num_tips, truth.num_nodes):
        below.append([tip for child in truth.children_of(node) for tip in below[child]])
    errors = ages(estimate)[[mrca(estimate, tips) for tips in below]] - ages(truth)
    return float(np.sqrt(np.mean(errors[truth.num_tips :] ** 2)) / truth.depths().max())


def _score(design: Design, seed: int, methods: list[str]) -> Iterator[tuple[str, list[float]]]:
    """Each method's error and coverage for the rate and for the root, and its error for the nodes."""
    truth, rate = draw(design, seed)
    height = truth.depths().max()
    for method in methods:
        if method == "TreeTime":
            _, dated, theirs = treetime(ALIGNMENT, DATES, START)
            errors = theirs / rate - 1, 1 - dated.depths().max() / height
            yield method, [errors[0], np.nan, errors[1], np.nan, node_error(truth, dated)]
            continue
        options = {"traits": DATES, "tree": START, "seed": seed, "method": method} | QUIET
        options |= {"chains": 2, "target_ess": 100} if method == "mcmc" else {}
        result = phyloq.fit(ALIGNMENT, model=SPEC, **options)
        fitted, root = result.parameters["clock.rate"], result.parameters["tree.root_date"]
        date = LATEST_DATE - height
        score = [fitted["estimate"] / rate - 1, fitted["lower"] <= rate <= fitted["upper"]]
        score += [(root["estimate"] - date) / height, root["lower"] <= date <= root["upper"]]
        yield method, [*score, node_error(truth, parse_newick(result.tree))]
        if method == "ml":
            yield "ml, uncorrected", [fitted.get("uncorrected", fitted["estimate"]) / rate - 1, *[np.nan] * 4]


def _tabulate(designs: dict[Design, list[str]], replicates: int = 100) -> None:
    print(f"\n{replicates} simulations; percentages of the true rate, or of the true height.")
    columns = [
        f"{x}: {kind}" for x in ("Rate", "Root") for kind in ("mean error (s.e.)", "r.m.s.", "covered")
    ]
    header("Tips", "Changes a branch", "Wrong dates", "Method", *columns, "Nodes: mean, median r.m.s.")
    for design, methods in designs.items():
        scores = defaultdict(list)
        for seed in range(replicates):
            for method, score in _score(design, seed, methods):
                scores[method].append(score)
        for method, listed in scores.items():
            table = 100 * np.array(listed)
            mean, error, rms = table.mean(0), table.std(0) / len(table) ** 0.5, np.sqrt((table**2).mean(0))
            cells = [x for i in (0, 2) for x in (f"{mean[i]:+.1f} ({error[i]:.1f})", rms[i], mean[i + 1])]
            cells.append(f"{mean[4]:.2f}, {np.median(table[:, 4]):.2f}")
            labels = design.num_tips, design.changes, f"{design.wrong:.0%}", method
            row(*labels, *("" if "nan" in str(cell) else cell for cell in cells))


@part("treetime")
def accuracy() -> None:
    _tabulate({Design(50, 10, 5): ["ml", "TreeTime"], Design(50, 1.5, 5): ["ml", "mcmc", "TreeTime"]})


@part()
def wrong_dates() -> None:
    _tabulate({Design(200, 2, 1, wrong): ["ml"] for wrong in (0.0, 0.05, 0.15)})


@part(DATA, "treetime")
def real() -> None:
    print("\nHKY+G4 and a strict clock. Each pair is phyloq, then TreeTime.")
    likelihoods = "lnL of the dates on TreeTime's topology", "Of the joint maximum"
    header("Data", "CPU s", "Ratio", "Rate", "Root", *likelihoods)
    spec = {"sequence": {"model": "HKY+G4"}, "clock": {"dates": "date"}}
    for source in (DATA / "flu_na", DATA / "ebola", DATA / "flu"):
        alignment, traits = next(source.glob("alignment.fasta*")), next(source.glob("traits.?sv"))
        if alignment.suffix == ".xz":
            ALIGNMENT.write_bytes(lzma.decompress(alignment.read_bytes()))
            alignment = ALIGNMENT
        tree = source / "tree.nwk"
        if read_tree(tree).depths().max() > 1:  # TreeTime would take these years for substitutions.
            START.write_text(phyloq.fit(alignment, tree=tree, model="HKY+G4", **QUIET).tree)
            tree = START
        measured = fit(alignment, "--traits", traits, "-t", tree, "-m", write_spec(spec))
        seconds, dated, their_rate = treetime(alignment, traits, tree)
        Path("treetime.nwk").write_text(format_newick(dated))
        # Its dates get the best rate and substitution model. We leave undated just the tips that it did.
        moved = Path("treetime/dates.tsv").read_text().splitlines()
        table, undated = read_table(traits), {line.split("\t")[0] for line in moved if line.endswith("--")}
        dates = dict(zip(table.names, table.columns["date"], strict=True)) | dict.fromkeys(undated, "")
        write_table(DATES, Table(["name", "date"], dates.items()))
        common = {"traits": DATES, "tree": "treetime.nwk"} | QUIET
        kept = spec | {"clock": spec["clock"] | {"polytomies": "keep", "outliers": "keep"}}
        ours = phyloq.fit(alignment, model=kept, root="keep", **common)
        theirs = phyloq.fit(alignment, model=spec, fix_lengths=True, **common)
        rate, root = (measured.result["parameters"][key] for key in ("clock.rate", "tree.root_date"))
        row(
            source.name,
            f"{measured.cpu:.2f}, {seconds:.1f}",
            seconds / measured.cpu,
            f"{rate['estimate']:.2e}, {their_rate:.2e}",
            f"{root['estimate']:.2f}, {theirs.parameters['tree.root_date']['estimate']:.2f}",
            f"{ours.log_likelihood:.1f}, {theirs.log_likelihood:.1f}",
            f"{ours.parameters['clock.rate']['uncorrected_log_likelihood']:.1f}",
        )


@part("beast-mcmc")
def beast(num_tips: int = 20, steps: int = 2_000_000) -> None:
    """The true topology, HKY, a strict clock and a coalescent, under the same priors."""
    truth, _ = draw(Design(num_tips, 10, 2), 1)
    priors = {"clock.rate": (-5.0, 2.0), "tree.population_size": (1.0, 2.0)}
    rate, size = (
        {"prior": {"distribution": "lognormal", "log_mean": mean, "log_sd": sd}}
        for mean, sd in priors.values()
    )
    spec = {
        "sequence": {"model": "HKY{4}+FQ"},
        "clock": {"dates": "date", "rate": rate, "polytomies": "keep", "outliers": "keep"},
        "tree": {"prior": {"population_size": size}},
    }
    options = "-m", write_spec(spec), "--root", "keep", "--method", "mcmc", "--draws", 5000
    seconds = fit(ALIGNMENT, "--traits", DATES, "-t", "true.nwk", *options).cpu
    Path("beast.xml").write_text(beast_xml(ALIGNMENT, truth, priors, steps))
    their_seconds = measure("beast-mcmc", "-seed", 1, "-threads", 1, "-overwrite", "beast.xml").cpu
    names = ["clock.rate", "tree.population_size", "tree.height", "tree.length"]
    ours = np.array([_trace(path, names) for path in sorted(Path().glob("ours.trace*.log"))])
    theirs = _trace(Path("beast.log"), names)
    both = ours, theirs[None, len(theirs) // 20 :]
    means, sds = (np.array([summary(draws, (0, 1)) for draws in both]) for summary in (np.mean, np.std))
    # Antithetic draws can be worth more than their number for a mean, but not for a quantile.
    sizes = np.array([diagnose(draws).ess.clip(0, draws[..., 0].size) for draws in both])
    scores = (means[0] - means[1]) / np.sqrt((sds**2 / sizes).sum(0))
    print(
        f"\n{num_tips} tips. Each pair is phyloq, in {seconds:.1f} CPU s, then BEAST, in {their_seconds:.1f}."
    )
    header("Parameter", "Mean", "S.d.", "Difference in Monte Carlo errors", "ESS a second", "Ratio")
    for index, name in enumerate(names):
        speeds = sizes[:, index] / [seconds, their_seconds]
        pairs = ("{:.5g}, {:.5g}".format(*table[:, index]) for table in (means, sds))
        row(name, *pairs, scores[index], "{:.0f}, {:.0f}".format(*speeds), speeds[0] / speeds[1])


def _trace(path: Path, names: list[str]) -> Floats:
    columns, *rows = (line.split() for line in path.read_text().splitlines() if not line.startswith("#"))
    return np.array(rows, float)[:, [columns.index(name) for name in names]]


@part()
def large(num_tips: int = 10_000) -> None:
    truth, rate = draw(Design(num_tips, 1.5, 50), 1)
    header("Tips", "Clock", "CPU s", "MB", "Error of the rate", "Error of the height", "Converged")
    for model in ("strict", "relaxed"):
        spec = {"sequence": {"model": "HKY+G4"}, "clock": {"dates": "date", "model": model}}
        measured = fit(ALIGNMENT, "--traits", DATES, "-t", START, "-m", write_spec(spec))
        found, height = (
            measured.result["parameters"][key]["estimate"] for key in ("clock.rate", "tree.height")
        )
        errors = f"{found / rate - 1:+.1%}", f"{height / truth.depths().max() - 1:+.1%}"
        row(num_tips, model, measured.cpu, measured.megabytes, *errors, measured.result["converged"])
