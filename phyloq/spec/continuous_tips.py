"""What the `continuous` section can say about each tip: its regime, and its standard errors.

Both come from columns of the table. A fitted model's spec repeats them under `tips`, so that it can be
simulated from without the table.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from phyloq.core.errors import InputError
from phyloq.io.matching import find_tips
from phyloq.io.names import listing, pair_names, show
from phyloq.io.tables import Traits
from phyloq.io.trees import read_simmap
from phyloq.models.continuous.design import Design
from phyloq.models.continuous.regimes import MappedRegimes, TipRegimes
from phyloq.spec.place import Place
from phyloq.spec.section import Given, Inputs, Struct


class _Regimes(Struct):
    column: str | None = None
    states: list[str] | None = None
    missing: list[str] | None = None
    tips: dict[str, str | None] | None = None
    simmap: str | None = None


class _Errors(Struct):
    columns: list[str] | None = None
    tips: dict[str, Given] | None = None
    extra: Given = None


def _for_each_tip(
    place: Place, written: Mapping[str, Given] | None, inputs: Inputs
) -> list[tuple[str, Given]]:
    """The item that `written` has for each tip."""
    if written is None:
        raise place.error("there is no table to take a column from. List each tip's own under `tips`.")
    keys = list(written)
    rows = pair_names(inputs.names, keys)
    if absent := [name for name, row in zip(inputs.names, rows, strict=True) if row < 0]:
        raise place["tips"].error(f"has nothing for {listing(absent)}. List every tip of the tree.")
    return [(keys[row], written[keys[row]]) for row in rows]


def _table_with(columns: list[str], listed: Mapping[str, Given] | None, inputs: Inputs) -> Traits | None:
    """The table, unless the spec's own list must stand in for it."""
    if inputs.traits is None or not columns:
        return None
    return inputs.traits if listed is None or inputs.traits.columns.keys() >= set(columns) else None


def with_regimes(design: Design, given: Given, place: Place, inputs: Inputs) -> Design:
    if given is None:
        return design
    options = place.convert(given, _Regimes)
    if (options.simmap is None) == (options.column is None and options.tips is None):
        raise place.error("write either {column: NAME} or {simmap: FILE}.")
    if options.simmap is not None:
        path = place["simmap"].file(options.simmap)
        if inputs.tree is None:
            raise place["simmap"].error("belongs to one topology. Give that tree with -t.")
        source, histories = read_simmap(path)
        names = tuple(sorted({state for history in histories for state, _ in history}))
        coded = [[(names.index(state), duration) for state, duration in history] for history in histories]
        with place["simmap"].blamed():
            tips = find_tips(source.names, inputs.names, f"The tree being fitted, unlike {path.name},")
        regimes = MappedRegimes(names, source, coded, tips)
        return replace(design, regimes=regimes, written={**design.written, "regimes": {"simmap": path}})
    column = options.column or "regime"
    if (table := _table_with([column] if options.column else [], options.tips, inputs)) is None:
        cells = [cell for _, cell in _for_each_tip(place, options.tips, inputs)]
        table = Traits.from_columns(inputs.names, {column: cells})
    with place.blamed():
        names, allowed = table.states(column, options.states, options.missing)
    written = {"column": column, "states": list(names), "missing": options.missing}
    written["tips"] = dict(zip(inputs.names, table.cells(column), strict=True))
    return replace(
        design,
        regimes=TipRegimes(names, allowed),
        written={**design.written, "regimes": {key: value for key, value in written.items() if value}},
        carried={**design.carried, column: list(table.cells(column))},
    )


def with_errors(design: Design, given: Given, place: Place, inputs: Inputs) -> Design:
    if isinstance(given, Mapping) and given.keys() & {"columns", "tips", "extra"} - set(design.columns):
        options = place.convert(given, _Errors)
        if options.columns or options.tips:
            design = _with_known_errors(design, options, place, inputs)
        given, place = options.extra, place["extra"]
    else:  # Plain numbers are known errors, which --free leaves alone.
        place = replace(place, free=False)
    if given is None:
        return design
    if given == "estimate":
        given = None
    elif isinstance(given, str) and given[:1].isalpha():
        raise place.error(f"{show(given)} is no number. Write estimate, or {{columns: [{given}]}}.")
    setting = place.setting(given, design.columns, domain="nonnegative")
    return replace(design, settings={**design.settings, "measurement_error": setting})


def _with_known_errors(design: Design, options: _Errors, place: Place, inputs: Inputs) -> Design:
    columns = options.columns or [f"{column}_error" for column in design.columns]
    if len(columns) != len(design.columns):
        raise place["columns"].error(f"needs a column for each of {listing(design.columns)}, in that order.")
    if (table := _table_with(options.columns or [], options.tips, inputs)) is not None:
        errors = np.column_stack([table.numbers(column) for column in columns])
    else:
        items = _for_each_tip(place, options.tips, inputs)
        errors = np.array([place["tips"][key].numbers(row, design.columns) for key, row in items])
    for tip, trait in np.argwhere(~(errors >= 0) & ~(np.isnan(errors) & np.isnan(design.values))):
        raise InputError(
            f"The standard error in column {show(columns[trait])} for {show(inputs.names[tip])} is missing "
            "or negative. Give one for each measured value; 0 means exact."
        )
    errors = np.nan_to_num(errors)
    written = {"columns": columns, "tips": dict(zip(inputs.names, errors.tolist(), strict=True))}
    return replace(
        design,
        standard_errors=errors,
        written={**design.written, "measurement_error": written},
        carried={**design.carried, **dict(zip(columns, errors.T.tolist(), strict=True))},
    )
