"""Put the sections together."""

from collections import Counter
from typing import Any

import jinja2
import msgspec

from phyloq.report import clock, continuous, discrete, estimates, methods, plots, qt, sampling
from phyloq.report.blocks import Listing, Section, text
from phyloq.report.results import Results
from phyloq.report.tree_view import tree_view

_PARTS = (estimates, discrete, continuous, qt, clock, sampling, methods)
_KINDS = {"ml": "maximum likelihood", "mcmc": "Bayesian inference"}


def render(results: Results) -> str:
    data = results.data
    sections = [Section("True model", code=data["spec"])] if results.kind == "simulation" else []
    if results.kind == "batch":
        hint = "For the figures of one fit, give 'phyloq report' the folder and its name, as in FOLDER/NAME."
        sections.append(Section("Fits", [hint], tables=[Listing.of_records(data["jobs"])]))
    with plots.style():
        sections += [section for part in _PARTS for section in part.sections(results)]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("phyloq.report", "assets"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {}
    environment.policies["json.dumps_function"] = lambda value: msgspec.json.encode(value).decode()
    return environment.get_template("page.html").render(
        name=results.prefix.absolute().parent.name if results.kind == "batch" else results.prefix.name,
        kind=_KINDS.get(data.get("method", ""), results.kind),
        model=data.get("model", {}),
        warning="This run did not converge, so its results are provisional. See the notes."
        * (data.get("converged") is False),
        facts={term: value for term, value in _facts(results).items() if value is not None},
        tree=tree_view(results),
        sections=sections,
    )


def _facts(results: Results) -> dict[str, Any]:
    data = results.data
    sizes, chains = data.get("data", {}), data.get("mcmc", {})
    counts = {"Tips": results.tree and results.tree.num_tips, "Sites": sizes.get("num_sites")}
    counts |= Counter(f"Fits {job['status']}" for job in data.get("jobs", []))
    counts["Parameters"] = data.get("num_parameters")
    numbers = {
        "Log-likelihood": None if chains else data.get("log_likelihood"),
        "Its standard error": data.get("log_likelihood_standard_error"),
        **({"AIC": data["aic"], "BIC": data["bic"]} if data.get("num_parameters") else {}),
        "Log marginal likelihood": data.get("marginal_likelihood", {}).get("log_value"),
        "Least ESS": chains.get("least_ess"),
        "Largest R-hat": chains.get("largest_r_hat"),
        "Divergences": chains.get("divergences"),
    }
    facts = {term: f"{count:,}" for term, count in counts.items() if count is not None}
    return facts | {term: text(value, term) for term, value in numbers.items() if value is not None}
