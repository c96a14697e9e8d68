"""Dating beside TreeTime and BEAST.

    python -m benchmarks.dating [real] [accuracy] [beast] [large] [--keep FOLDER]

With --keep, the peers' results stay in that folder and a later run reads them back.
"""

import argparse
import json
import lzma
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import phyloq
from benchmarks.beast import beast_xml

from phyloq.core.arrays import Floats
from phyloq.core.editing import reorder_tips
from phyloq.core.random_trees import coalescent, named_tree
from phyloq.core.splits import mrca
from phyloq.core.tree import Tree
from phyloq.inference.diagnostics import diagnose
from phyloq.io.newick import format_newick, parse_newick
from phyloq.core.findings import Table
from phyloq.io.tables import read_table, write_table
from phyloq.io.trees import read_tree

DATA = Path(os.environ.get("PHYLOQ_DATA", "../shared/data")).resolve()
SITES = 1000
SPEC = {"sequence": {"model": "HKY+FQ"}, "clock": {"dates": "date"}}
PHYLOQ = str(Path(sys.executable).with_name("phyloq"))


def cpu_seconds(command: list[Any], folder: Path) -> float:
    """Run a command to its end, in a folder."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([str(word) for word in command], cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def peer_seconds(command: list[Any], folder: Path) -> float:
    """As `cpu_seconds`, unless the folder has the result already."""
    record = folder / f"{command[0]}.seconds"
    if not record.exists():
        record.write_text(str(cpu_seconds(command, folder)))
    return float(record.read_text())


def treetime(folder: Path, alignment: Path, traits: Path, tree: Path) -> tuple[float, Tree, float]:
    """Its CPU time, its time tree and its rate, with its default settings."""
    command = ["treetime", "--aln", alignment, "--tree", tree, "--dates", traits, "--outdir", "treetime"]
    seconds = peer_seconds(command, folder)
    text = (folder / "treetime/timetree.nexus").read_text()
    rate = (folder / "treetime/molecular_clock.txt").read_text().split("--rate:")[1].split()[0]
    return seconds, parse_newick(text[text.index("=(") + 1 :].splitlines()[0]), float(rate)


def fit_command(
    folder: Path, alignment: Path, traits: Path, tree: Path, spec: Any, *more: Any
) -> tuple[float, Any]:
    (folder / "spec.json").write_text(json.dumps(spec))
    command = [PHYLOQ, "fit", alignment, "--traits", traits, "-t", tree, "-m", "spec.json", "--prefix", "fit"]
    seconds = cpu_seconds([*command, "--redo", "-T", 1, "--seed", 1, *more], folder)
    return seconds, json.loads((folder / "fit.json").read_text())


def simulate(folder: Path, num_tips: int, per_branch: float, seed: int) -> tuple[Tree, float, list[Path]]:
    """Tips spread over ten years of a coalescent. The inputs' tree has the true topology, and no root or dates."""
    rng = np.random.default_rng(seed)
    ages = rng.uniform(0, 10, num_tips)
    tree = named_tree(*coalescent(ages - ages.min(), num_tips / 10, rng))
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
        f"{replicates} simulations of {num_tips} tips. Errors are percentages of the rate, or of the height."
    )
    print("per branch | method | rate: mean (s.e.), rms, cover | root: mean (s.e.), rms, cover | nodes: rms")
    for per_branch, methods in ((10, ["ml"]), (1.5, ["ml", "mcmc"])):
        rows: dict[str, list[list[float]]] = {}
        for seed in range(replicates):
            folder = work / f"accuracy_{per_branch}" / str(seed)
            truth, rate, (alignment, traits, tree) = simulate(folder, num_tips, per_branch, seed)
            height = truth.depths().max()
            for method in methods:
                options = {"traits": traits, "tree": tree, "threads": 1, "seed": seed, "quiet": True}
                options |= {"chains": 2, "target_ess": 100} if method == "mcmc" else {}
                result = phyloq.fit(alignment, model=SPEC, method=method, **options)
                fitted, tall = result.parameters["clock.rate"], result.parameters["tree.height"]
                row = [fitted["estimate"] / rate - 1, fitted["lower"] <= rate <= fitted["upper"]]
                row += [1 - tall["estimate"] / height, tall["lower"] <= height <= tall["upper"]]
                rows.setdefault(method, []).append([*row, node_error(truth, parse_newick(result.tree))])
                if "uncorrected" in fitted:
                    rows.setdefault("joint ml", []).append([fitted["uncorrected"] / rate - 1, *[np.nan] * 4])
            _, dated, theirs = treetime(folder, alignment, traits, tree)
            row = [
                theirs / rate - 1,
                np.nan,
                1 - dated.depths().max() / height,
                np.nan,
                node_error(truth, dated),
            ]
            rows.setdefault("TreeTime", []).append(row)
        for method, listed in rows.items():
            table = 100 * np.array(listed)
            mean, error, rms = table.mean(0), table.std(0) / len(table) ** 0.5, np.sqrt((table**2).mean(0))
            cells = [f"{mean[i]:+.1f} ({error[i]:.1f}), {rms[i]:.1f}, {mean[i + 1]:.0f}" for i in (0, 2)]
            print(f"{per_branch} | {method} | {cells[0]} | {cells[1]} | {mean[4]:.2f}", flush=True)


def real(work: Path, names: list[str]) -> None:
    print("data | CPU s: ours, TreeTime | rate | root | lnL on its topology: our dates, its dates")
    spec = {"sequence": {"model": "HKY+G4"}, "clock": {"dates": "date"}}
    for name in names:
        source, folder = DATA / name, work / name
        folder.mkdir(parents=True, exist_ok=True)
        alignment, traits = next(source.glob("alignment.fasta*")), next(source.glob("traits.?sv"))
        if alignment.suffix == ".xz":
            (folder / "alignment.fasta").write_bytes(lzma.decompress(alignment.read_bytes()))
            alignment = folder / "alignment.fasta"
        seconds, result = fit_command(folder, alignment, traits, source / "tree.nwk", spec)
        their_seconds, dated, their_rate = treetime(folder, alignment, traits, source / "tree.nwk")
        (folder / "treetime.nwk").write_text(format_newick(dated))
        # Its dates get the best rate and substitution model. We leave undated just the tips that it did.
        moved = (folder / "treetime/dates.tsv").read_text().splitlines()
        table, undated = read_table(traits), {line.split("\t")[0] for line in moved if line.endswith("--")}
        dates = [
            "" if tip in undated else date
            for tip, date in zip(table.names, table.columns["date"], strict=True)
        ]
        write_table(folder / "dates.tsv", Table(["name", "date"], zip(table.names, dates, strict=True)))
        common = {
            "traits": folder / "dates.tsv",
            "tree": folder / "treetime.nwk",
            "threads": 1,
            "quiet": True,
        }
        kept = spec | {"clock": spec["clock"] | {"polytomies": "keep", "outliers": "keep"}}
        ours = phyloq.fit(alignment, model=kept, root="keep", **common)
        theirs = phyloq.fit(alignment, model=spec, fix_lengths=True, **common)
        rate, root = (result["parameters"][key]["estimate"] for key in ("clock.rate", "tree.root_date"))
        print(
            f"{name} | {seconds:.2f}, {their_seconds:.1f} ({their_seconds / seconds:.0f}x)"
            f" | {rate:.2e}, {their_rate:.2e} | {root:.2f}, {theirs.parameters['tree.root_date']['estimate']:.2f}"
            f" | {ours.log_likelihood:.1f}, {theirs.log_likelihood:.1f}",
            flush=True,
        )


def beast(work: Path, num_tips: int = 20, steps: int = 2_000_000) -> None:
    """The true topology, HKY, a strict clock and a coalescent, under the same priors."""
    folder = work / "beast"
    _, _, (alignment, traits, _) = simulate(folder, num_tips, 10, 1)
    priors = {"clock.rate": (-5.0, 2.0), "tree.population_size": (1.0, 2.0)}
    written = {
        name: {"prior": {"distribution": "lognormal", "log_mean": mean, "log_sd": sd}}
        for name, (mean, sd) in priors.items()
    }
    spec = {
        "sequence": {"model": "HKY{4}+FQ"},
        "clock": {"dates": "date", "rate": written["clock.rate"], "polytomies": "keep", "outliers": "keep"},
        "tree": {"prior": {"population_size": written["tree.population_size"]}},
    }
    more = ["--root", "keep", "--method", "mcmc", "--draws", 5000]
    seconds, _ = fit_command(folder, alignment, traits, folder / "true.nwk", spec, *more)
    (folder / "beast.xml").write_text(beast_xml(alignment, read_tree(folder / "true.nwk"), priors, steps))
    their_seconds = peer_seconds(["beast-mcmc", "-seed", 1, "-threads", 1, "-overwrite", "beast.xml"], folder)
    names = ["clock.rate", "tree.population_size", "tree.height", "tree.length"]
    ours = np.array([_trace(path, names) for path in sorted(folder.glob("fit.trace*.log"))])
    theirs = _trace(folder / "beast.log", names)
    theirs = theirs[None, len(theirs) // 20 :]
    sizes = diagnose(ours).ess, diagnose(theirs).ess
    print("parameter | mean (s.d.): ours, BEAST | difference in Monte Carlo errors | ESS")
    for index, name in enumerate(names):
        means, sds = (
            [summary(draws[..., index]) for draws in (ours, theirs)] for summary in (np.mean, np.std)
        )
        score = (means[0] - means[1]) / np.sqrt(
            sum(sd**2 / size[index] for sd, size in zip(sds, sizes, strict=True))
        )
        print(
            f"{name} | {means[0]:.5g} ({sds[0]:.3g}), {means[1]:.5g} ({sds[1]:.3g}) | {score:+.1f}"
            f" | {sizes[0][index]:.0f}, {sizes[1][index]:.0f}"
        )
    # Antithetic draws can be worth more than their number for a mean, but not for a quantile.
    rates = min(sizes[0].min(), ours[..., 0].size) / seconds, sizes[1].min() / their_seconds
    print(
        f"CPU s {seconds:.1f}, {their_seconds:.1f}; least ESS a second {rates[0]:.0f}, {rates[1]:.0f}",
        end=" ",
    )
    print(f"({rates[0] / rates[1]:.1f}x)")


def _trace(path: Path, names: list[str]) -> Floats:
    header, *rows = (line.split() for line in path.read_text().splitlines() if not line.startswith("#"))
    return np.array(rows, float)[:, [header.index(name) for name in names]]


def large(work: Path, num_tips: int) -> None:
    folder = work / f"large_{num_tips}"
    truth, rate, inputs = simulate(folder, num_tips, 1.5, 1)
    seconds, result = fit_command(folder, *inputs, SPEC | {"sequence": {"model": "HKY+G4"}})
    found, height = (result["parameters"][key]["estimate"] for key in ("clock.rate", "tree.height"))
    print(
        f"{num_tips:,} tips: {seconds:.1f} CPU s; rate off by {found / rate - 1:+.1%}, "
        f"height by {height / truth.depths().max() - 1:+.1%}"
    )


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
            "real": lambda: real(work, options.data),
            "accuracy": lambda: accuracy(work, options.replicates),
            "beast": lambda: beast(work),
            "large": lambda: large(work, options.tips),
        }
        for part in options.parts:
            parts[part]()


if __name__ == "__main__":
    main()
