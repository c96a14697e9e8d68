"""Dating beside TreeTime and BEAST.

    python -m benchmarks.dating [real] [accuracy] [beast] [large] [--keep FOLDER]

With --keep, the peers' results stay in that folder and a later run reads them back.
"""

import argparse
import json
import lzma
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np

import phyloq
from benchmarks.beast import beast_xml
from benchmarks.harness import DATA, Measured, available, fit, header, measure, row
from phyloq.core.arrays import Floats
from phyloq.core.editing import reorder_tips
from phyloq.core.findings import Table
from phyloq.core.random_trees import coalescent, named_tree
from phyloq.core.splits import mrca
from phyloq.core.tree import Tree
from phyloq.inference.diagnostics import diagnose
from phyloq.io.newick import format_newick, parse_newick
from phyloq.io.tables import read_table, write_table
from phyloq.io.trees import read_tree

SITES = 1000
SPEC = {"sequence": {"model": "HKY+FQ"}, "clock": {"dates": "date"}}


def peer_seconds(folder: Path, *command: object) -> float:
    """The CPU time of a command that is run in the folder, unless that has its result already."""
    record = folder / f"{command[0]}.seconds"
    if not record.exists():
        with chdir(folder):
            record.write_text(str(measure(*command).cpu))
    return float(record.read_text())


def treetime(folder: Path, alignment: Path, traits: Path, tree: Path) -> tuple[float, Tree, float]:
    """Its CPU time, its time tree and its rate, with its default settings."""
    command = ["treetime", "--aln", alignment, "--tree", tree, "--dates", traits, "--outdir", "treetime"]
    seconds = peer_seconds(folder, *command)
    text = (folder / "treetime/timetree.nexus").read_text()
    rate = (folder / "treetime/molecular_clock.txt").read_text().split("--rate:")[1].split()[0]
    return seconds, parse_newick(text[text.index("=(") + 1 :].splitlines()[0]), float(rate)


def fit_command(
    folder: Path, alignment: Path, traits: Path, tree: Path, spec: Any, *more: object
) -> Measured:
    (folder / "spec.json").write_text(json.dumps(spec))
    with chdir(folder):
        return fit(alignment, "--traits", traits, "-t", tree, "-m", "spec.json", *more)


def simulate(folder: Path, num_tips: int, per_branch: float, seed: int) -> tuple[Tree, float, list[Path]]:
    """Tips spread over ten years of a coalescent. The input tree has the true topology, but not its root."""
    rng = np.random.default_rng(seed)
    ages = rng.uniform(0, 10, num_tips)
    tree = named_tree(*coalescent(ages - ages.min(), min(num_tips / 10, 50), rng))
    rate = per_branch / SITES / tree.lengths[:-1].mean()
    inputs = [folder / name for name in ("data.fasta", "data.traits.tsv", "start.nwk")]
    if not inputs[2].exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "true.nwk").write_text(format_newick(tree))
        spec = {"sequence": {"model": "HKY{4}+FQ"}, "clock": {"dates": "date", "rate": rate}}
        common = {"threads": 1, "quiet": True, "tree": folder / "true.nwk"}
        phyloq.simulate(spec, sites=SITES, seed=seed, prefix=folder / "data", redo=True, **common)
        inputs[2].write_text(phyloq.fit(inputs[0], model="HKY+FQ", root="midpoint", **common).tree)
    return tree, rate, inputs


def node_error(truth: Tree, estimate: Tree) -> float:
    """The root mean square error in the age of the true clades' ancestors, over the true height."""
    estimate = reorder_tips(estimate, truth.names)

    def ages(
        tree: Tree,
    ) -> Floats:  # The tips' dates are exact, so any that was not moved fixes the calendar.
        depths = tree.depths()
        return np.median(depths[: truth.num_tips] - truth.depths()[: truth.num_tips]) - depths

    below = [[tip] for tip in range(truth.num_tips)]
    for node in range(truth.num_tips, truth.num_nodes):
        below.append([tip for child in truth.children_of(node) for tip in below[child]])
    errors = ages(estimate)[[mrca(estimate, tips) for tips in below]] - ages(truth)
    return float(np.sqrt(np.mean(errors[truth.num_tips :] ** 2)) / truth.depths().max())


def accuracy(work: Path, replicates: int, num_tips: int = 50) -> None:
    print(
        f"\n{replicates} simulations of {num_tips} tips; percentages of the true rate, or of the true height."
    )
    kinds = ("mean error (s.e.)", "r.m.s.", "covered")
    header(
        "Changes a branch",
        "Method",
        *(f"{x}: {kind}" for x in ("Rate", "Root") for kind in kinds),
        "Nodes: r.m.s.",
    )
    for per_branch, methods in ((10, ["ml"]), (1.5, ["ml", "mcmc"])):
        scores: dict[str, list[list[float]]] = {}
        for seed in range(replicates):
            for method, score in _score(
                work / f"accuracy_{per_branch}" / str(seed), num_tips, per_branch, seed, methods
            ):
                scores.setdefault(method, []).append(score)
        for method, listed in scores.items():
            table = 100 * np.array(listed)
            mean, error, rms = table.mean(0), table.std(0) / len(table) ** 0.5, np.sqrt((table**2).mean(0))
            cells = [
                cell for i in (0, 2) for cell in (f"{mean[i]:+.1f} ({error[i]:.1f})", rms[i], mean[i + 1])
            ]
            row(per_branch, method, *("" if "nan" in str(cell) else cell for cell in [*cells, mean[4]]))


def _score(
    folder: Path, num_tips: int, per_branch: float, seed: int, methods: list[str]
) -> Iterator[tuple[str, list[float]]]:
    """Each method's error and coverage for the rate and for the root, and its error for the nodes."""
    truth, rate, (alignment, traits, tree) = simulate(folder, num_tips, per_branch, seed)
    height = truth.depths().max()
    for method in methods:
        options = {"traits": traits, "tree": tree, "threads": 1, "seed": seed, "quiet": True}
        options |= {"chains": 2, "target_ess": 100} if method == "mcmc" else {}
        result = phyloq.fit(alignment, model=SPEC, method=method, **options)
        fitted, tall = result.parameters["clock.rate"], result.parameters["tree.height"]
        score = [fitted["estimate"] / rate - 1, fitted["lower"] <= rate <= fitted["upper"]]
        score += [1 - tall["estimate"] / height, tall["lower"] <= height <= tall["upper"]]
        yield method, [*score, node_error(truth, parse_newick(result.tree))]
        if method == "ml":
            yield "ml, uncorrected", [fitted.get("uncorrected", fitted["estimate"]) / rate - 1, *[np.nan] * 4]
    _, dated, theirs = treetime(folder, alignment, traits, tree)
    root_error = 1 - dated.depths().max() / height
    yield "TreeTime", [theirs / rate - 1, np.nan, root_error, np.nan, node_error(truth, dated)]


def real(work: Path, names: list[str]) -> None:
    print("\nHKY+G4 and a strict clock. Each pair is phyloq, then TreeTime.")
    header("Data", "CPU s", "Ratio", "Rate", "Root", "lnL of the dates on TreeTime's topology")
    spec = {"sequence": {"model": "HKY+G4"}, "clock": {"dates": "date"}}
    for name in names:
        source, folder = DATA / name, work / name
        folder.mkdir(parents=True, exist_ok=True)
        alignment, traits = next(source.glob("alignment.fasta*")), next(source.glob("traits.?sv"))
        if alignment.suffix == ".xz":
            (folder / "alignment.fasta").write_bytes(lzma.decompress(alignment.read_bytes()))
            alignment = folder / "alignment.fasta"
        tree = source / "tree.nwk"
        if read_tree(tree).depths().max() > 1:  # TreeTime would take these years for substitutions.
            refitted = phyloq.fit(alignment, tree=tree, model="HKY+G4", threads=1, quiet=True)
            (tree := folder / "start.nwk").write_text(refitted.tree)
        measured = fit_command(folder, alignment, traits, tree, spec)
        seconds, dated, their_rate = treetime(folder, alignment, traits, tree)
        (folder / "treetime.nwk").write_text(format_newick(dated))
        # Its dates get the best rate and substitution model. We leave undated just the tips that it did.
        moved = (folder / "treetime/dates.tsv").read_text().splitlines()
        table, undated = read_table(traits), {line.split("\t")[0] for line in moved if line.endswith("--")}
        dates = dict(zip(table.names, table.columns["date"], strict=True)) | dict.fromkeys(undated, "")
        write_table(folder / "dates.tsv", Table(["name", "date"], dates.items()))
        common = {
            "traits": folder / "dates.tsv",
            "tree": folder / "treetime.nwk",
            "threads": 1,
            "quiet": True,
        }
        kept = spec | {"clock": spec["clock"] | {"polytomies": "keep", "outliers": "keep"}}
        ours = phyloq.fit(alignment, model=kept, root="keep", **common)
        theirs = phyloq.fit(alignment, model=spec, fix_lengths=True, **common)
        rate, root = (
            measured.result["parameters"][key]["estimate"] for key in ("clock.rate", "tree.root_date")
        )
        row(
            name,
            f"{measured.cpu:.2f}, {seconds:.1f}",
            seconds / measured.cpu,
            f"{rate:.2e}, {their_rate:.2e}",
            f"{root:.2f}, {theirs.parameters['tree.root_date']['estimate']:.2f}",
            f"{ours.log_likelihood:.1f}, {theirs.log_likelihood:.1f}",
        )


def beast(work: Path, num_tips: int = 20, steps: int = 2_000_000) -> None:
    """The true topology, HKY, a strict clock and a coalescent, under the same priors."""
    folder = work / "beast"
    _, _, (alignment, traits, _) = simulate(folder, num_tips, 10, 1)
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
    more = ["--root", "keep", "--method", "mcmc", "--draws", 5000]
    seconds = fit_command(folder, alignment, traits, folder / "true.nwk", spec, *more).cpu
    (folder / "beast.xml").write_text(beast_xml(alignment, read_tree(folder / "true.nwk"), priors, steps))
    their_seconds = peer_seconds(folder, "beast-mcmc", "-seed", 1, "-threads", 1, "-overwrite", "beast.xml")
    names = ["clock.rate", "tree.population_size", "tree.height", "tree.length"]
    ours = np.array([_trace(path, names) for path in sorted(folder.glob("ours.trace*.log"))])
    theirs = _trace(folder / "beast.log", names)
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


def large(work: Path, num_tips: int) -> None:
    folder = work / f"large_{num_tips}"
    truth, rate, inputs = simulate(folder, num_tips, 1.5, 1)
    header("Tips", "Clock", "CPU s", "MB", "Error of the rate", "Error of the height", "Converged")
    for model in ("strict", "relaxed"):
        spec = {"sequence": {"model": "HKY+G4"}, "clock": {"dates": "date", "model": model}}
        measured = fit_command(folder, *inputs, spec)
        found, height = (
            measured.result["parameters"][key]["estimate"] for key in ("clock.rate", "tree.height")
        )
        errors = f"{found / rate - 1:+.1%}", f"{height / truth.depths().max() - 1:+.1%}"
        row(num_tips, model, measured.cpu, measured.megabytes, *errors, measured.result["converged"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["real", "accuracy", "beast", "large"])
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--data", nargs="+", default=["flu_na", "ebola", "flu"])
    parser.add_argument("--replicates", type=int, default=100)
    parser.add_argument("--tips", type=int, default=10_000, help="of the large tree")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.keep or Path(scratch)).resolve()
        parts = {
            "real": lambda: available(DATA, "treetime") and real(work, options.data),
            "accuracy": lambda: available("treetime") and accuracy(work, options.replicates),
            "beast": lambda: available("beast-mcmc") and beast(work),
            "large": lambda: large(work, options.tips),
        }
        for part in options.parts:
            parts[part]()


if __name__ == "__main__":
    main()
