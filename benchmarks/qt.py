"""QT at the size of real genes. No other program fits it at that size, so there is no peer."""

from typing import Any

from benchmarks.harness import DATA, Measured, fit, header, part, row, simulate, write_spec

GENE = "GTR{1,3,0.7,1.2,4,1}+F{0.3,0.2,0.2,0.3}+G4{0.6}"
TRUTH = {"mu": 0.3, "lambda": 0.3, "nu": 0.7, "p": 0.02}
COLUMNS = "Fit, with the link test", "CPU s", "Wall s", "MB", "Precision", "Link p", "Estimates"
RHODOPSIN = DATA / "rhodopsin"


def _spec(gene: str, trait: dict[str, Any], qt: dict[str, Any]) -> str:
    return write_spec({"sequence": {"model": gene}, "discrete": trait, "qt": qt})


def _report(job: str, run: Measured) -> None:
    result = run.result

    def estimate(name: str) -> str:
        entry = result["parameters"][f"qt.{name}"]
        interval = f" ({entry['lower']:.3g} to {entry['upper']:.3g})" if "lower" in entry else ""
        return f"{name} {entry['estimate']:.3g}{interval}"

    if chains := result.get("mcmc"):
        quality = f"ESS {chains['least_ess']:.0f}, R-hat {chains['largest_r_hat']:.3f}"
    else:
        quality = f"s.e. of lnL {result.get('log_likelihood_standard_error', 0):.2g}"
    estimates = ", ".join(estimate(name) for name in TRUTH if f"qt.{name}" in result["parameters"])
    quality += "" if result["converged"] else ", not converged"
    row(job, run.cpu, run.wall, run.megabytes, quality, result["tests"]["qt.link"]["p_value"], estimates)


def _simulated(algorithm: int | str, method: str, taxa: int = 100, sites: int = 2000) -> None:
    """The product form scans the data of algorithm 2."""
    truth = {"algorithm": 1, **TRUTH, "p": None} if algorithm == 1 else TRUTH
    spec = _spec(GENE, {"states": ["A", "B"]}, truth)
    size = "--taxa", taxa, "--height", 1, "--sites", sites
    simulate(spec, "data", *size, seed=11)
    inputs = "data.fasta", "--traits", "data.traits.tsv", "-t", "data.true.nwk"
    spec = _spec("GTR+G4", {"model": "ER"}, {"algorithm": algorithm})
    run = fit(*inputs, "-m", spec, "--method", method, threads=2 if method == "mcmc" else 1)
    _report(f"{taxa:,} x {sites:,}, algorithm {algorithm}, {method.upper()}", run)


@part()
def simulated() -> None:
    print(f"Simulated with {', '.join(f'{name} {value}' for name, value in TRUTH.items())}.")
    header(*COLUMNS)
    for algorithm, method in (2, "ml"), (1, "ml"), ("product", "ml"), (2, "mcmc"), (1, "mcmc"):
        _simulated(algorithm, method)
    _simulated(2, "ml", taxa=1000)


@part(DATA)
def rhodopsin() -> None:
    header(*COLUMNS)
    spec = _spec("LG+G4", {"column": "habitat", "model": "ARD"}, {"algorithm": 2})
    inputs = RHODOPSIN / "alignment.fasta", "--traits", RHODOPSIN / "traits.tsv", "-t", RHODOPSIN / "tree.nwk"
    _report("Rhodopsin, 2,047 x 308, algorithm 2, ML", fit(*inputs, "--prune", "-m", spec))
