"""The files that a run left, read back."""

import json
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.errors import InputError
from phyloq.core.tree import Tree
from phyloq.io.text import read_text
from phyloq.io.trees import read_annotated_tree
from phyloq.workflows.outputs import FORMAT

_MAX_DRAWS = 5000


@dataclass(eq=False)
class Results:
    prefix: Path
    kind: str
    """'fit', 'simulation' or 'batch'."""
    data: dict[str, Any]
    """The JSON result."""
    tree: Tree | None = None
    annotations: dict[str, list[Any]] = field(default_factory=dict)

    def path(self, suffix: str) -> Path:
        return Path(f"{self.prefix}.{suffix}")

    def states(self, column: str) -> list[str]:
        """Those of a discrete trait, including any that no node has."""
        trait = self.data.get("discrete", {})
        return trait["states"] if trait.get("column") == column else []

    def traces(self) -> tuple[list[str], list[Floats]]:
        """The columns of the trace files, and evenly thinned rows of each chain that has draws."""
        names, chains = [], []
        for chain in range(self.data["mcmc"]["chains"]):
            if (path := self.path(f"trace{chain + 1}.log")).exists():
                with path.open(encoding="utf-8", errors="replace") as stream:
                    names = stream.readline().rstrip("\n").split("\t")
                    lines = list(islice(stream, 0, None, 1 + self.data["mcmc"]["draws"] // _MAX_DRAWS))
                chains += [np.loadtxt(lines, ndmin=2)] if lines else []
        return names, chains


def load_results(prefix: Path) -> Results:
    """Find a fit, else a simulation, else a batch. PREFIX.true picks the simulation where there are both."""
    if prefix.suffix in (".json", ".html") and not Path(f"{prefix}.json").exists():
        prefix = prefix.with_suffix("")
    if prefix.suffix != ".true" and Path(f"{prefix}.json").is_file():
        data = _read_json(Path(f"{prefix}.json"))
        if "jobs" in data:
            return Results(prefix, "batch", data)
        suffix = "nex" if "nex" in data["files"] else "nwk"
        return Results(prefix, "fit", data, *read_annotated_tree(f"{prefix}.{suffix}"))
    true = str(prefix).removesuffix(".true") + ".true"
    if Path(f"{true}.nwk").is_file():
        records = (Path(f"{true}.json"), Path(true.rsplit(".", 2)[0] + ".true.json"))  # Replicates share one.
        data = next((_read_json(path) for path in records if path.is_file()), {})
        data["spec"] = read_text(f"{true}.model.yaml")
        suffix = "nex" if Path(f"{true}.nex").is_file() else "nwk"
        return Results(prefix, "simulation", data, *read_annotated_tree(f"{true}.{suffix}"))
    if (prefix / "summary.json").is_file():
        return Results(prefix / "summary", "batch", _read_json(prefix / "summary.json"))
    advice = "Give the --prefix of a finished fit or simulation."
    if Path(f"{prefix}.log").exists():
        advice = "That run has not finished; its own command resumes it."
    raise InputError(f"There is no {prefix}.json. {advice}")


def _read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError):
        data = None
    if not isinstance(data, dict) or data.get("format") != FORMAT or "provenance" not in data:
        raise InputError(f"{path} is not a result that this version of phyloq wrote. Run the fit again.")
    return data
