"""The layout and colours that the page's tree viewer draws."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.splits import count_below
from phyloq.core.tree import Tree
from phyloq.report.blocks import state_colours
from phyloq.report.results import Results

_SHADES = 32
_TIMES = {"date": 1, "age": -1}
_NOT_COLOURS = ("node", "label", "posterior", "sequence")


def tree_view(results: Results) -> dict[str, Any] | None:
    tree, annotations = results.tree, results.annotations
    if tree is None:
        return None
    x = tree.with_lengths(np.nan_to_num(tree.lengths, nan=1.0)).depths()
    time = next((key for key in _TIMES if _is_time(annotations.get(key), _TIMES[key] * x)), None)
    sign = _TIMES[time] if time else 1
    x += sign * annotations[time][-1] if time else 0
    intervals = [
        pair and sorted(sign * end for end in pair) for pair in annotations.get(f"{time}_95%_HPD", [])
    ]
    labels, support = _support(tree, results)
    colourings = [_colouring(key, results) for key in annotations if key not in (*_NOT_COLOURS, time)]
    return _rows(tree) | {
        "names": tree.names,
        "parent": tree.parent.tolist(),
        "x": [float(f"{value:.12g}") for value in x.tolist()],
        "sign": sign,
        "axis": {"date": "Date", "age": "Age", None: "Distance from the root"}[time],
        "intervals": intervals if any(intervals) else [],
        "labels": labels,
        "support": support,
        "colourings": sorted(filter(None, colourings), key=_priority),
        "details": {
            key: values
            for key, values in annotations.items()
            if key not in ("label", "posterior", "sequence")
            and not key.endswith((".set", ".set.prob", ".history"))
        },
    }


def _is_time(values: list[Any] | None, depths: Floats) -> bool:
    """A trait may be called 'age' too."""
    if not values or not all(isinstance(value, float) for value in values):
        return False
    return bool(np.ptp(np.array(values) - depths) <= 1e-3 * np.ptp(depths))


def _rows(tree: Tree) -> dict[str, list[Any]]:
    """Each node's row, with smaller clades first, and the rows of its first and last tips."""
    sizes, children = count_below(tree).tolist(), tree.children_in_tip_order()
    first = [0] * tree.num_nodes
    for node in range(tree.root, tree.num_tips - 1, -1):
        children[node].sort(key=sizes.__getitem__)
        row = first[node]
        for child in children[node]:
            first[child], row = row, row + sizes[child]
    y: list[float] = list(first)
    for node in range(tree.num_tips, tree.num_nodes):
        y[node] = round((y[children[node][0]] + y[children[node][-1]]) / 2, 2)
    return {"y": y, "first": first, "last": [row + size - 1 for row, size in zip(first, sizes, strict=True)]}


def _support(tree: Tree, results: Results) -> tuple[list[str], str]:
    if posterior := results.annotations.get("posterior"):
        labels = ["" if value is None else f"{value:.2f}" for value in posterior]
        return [""] * tree.num_tips + labels[tree.num_tips : -1] + [""], "Posterior"
    given = results.annotations.get("label") or tree.labels or []
    labels = [f"{label:g}" if isinstance(label, float) else label or "" for label in given]
    return labels, "/".join(results.data.get("support", {}).get("kinds", [])) or "Node labels"


def _priority(colouring: dict[str, Any]) -> tuple[bool, ...]:
    name = colouring["name"]
    return name.endswith(".prob"), "states" not in colouring, name == "rate"


def _colouring(key: str, results: Results) -> dict[str, Any] | None:
    values = results.annotations[key]
    kinds = {type(value) for value in values} - {type(None)}
    if kinds == {float}:
        return _shades(key, np.array(values, float))
    if kinds != {str}:
        return None
    sets, shares, histories = (
        results.annotations.get(key + end, []) for end in (".set", ".set.prob", ".history")
    )
    histories = [history or [] for history in histories]
    seen = [
        *values,
        *(state for states in sets for state in states or ()),
        *(s for h in histories for s in h[::2]),
    ]
    colours = state_colours(
        [state for state in seen if state is not None and "|" not in state] + results.states(key)
    )
    index = {state: number for number, state in enumerate(colours)}

    def pairs(states: Sequence[str] | None, amounts: Sequence[float], least: float) -> list[Any] | None:
        return [
            [index[state], amount]
            for state, amount in zip(states or (), amounts or (), strict=True)
            if amount >= least
        ] or None

    return {
        "name": key,
        "states": list(colours),
        "colours": list(colours.values()),
        "index": [index.get(value, -1) for value in values],
        "pies": [pairs(states, amounts, 0.01) for states, amounts in zip(sets, shares, strict=True)],
        "histories": [pairs(history[::2], history[1::2], 0) for history in histories],
    }


def _shades(key: str, values: Floats) -> dict[str, Any] | None:
    known = np.isfinite(values)
    if not known.any() or np.ptp(values[known]) == 0:
        return None
    low, high = float(values[known].min()), float(values[known].max())
    index = np.where(known, ((values - low) / (high - low) * (_SHADES - 1)).round(), -1)
    shades = matplotlib.colormaps["plasma"](np.linspace(0.05, 0.85, _SHADES))
    colours = [matplotlib.colors.to_hex(shade) for shade in shades]
    return {"name": key, "range": [low, high], "colours": colours, "index": index.astype(int).tolist()}
