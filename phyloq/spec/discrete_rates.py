"""The keys of the `discrete` section that describe its rate matrix."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec
import numpy as np

from phyloq.core.arrays import Bools, Floats, Ints
from phyloq.core.settings import Setting
from phyloq.core.spelling import did_you_mean
from phyloq.io.matrices import read_state_matrix, read_state_values
from phyloq.io.names import show
from phyloq.io.numbers import is_number
from phyloq.models.discrete.gaussian_process import GaussianProcess
from phyloq.models.discrete.pairs import PairRates, dependent_rates
from phyloq.models.discrete.rates import Rates, TiedRates, typical_changes
from phyloq.models.discrete.regression import Design, LogLinear
from phyloq.spec.place import Place, is_estimated
from phyloq.spec.section import Inputs, Struct

if TYPE_CHECKING:
    from phyloq.spec.discrete import Spec

_MODELS_WITH = {
    "relative_rates": ("ER", "SYM", "ARD"),
    "tied": ("SYM", "ARD"),
    "predictors": ("log-linear", "gp"),
    "random_effects": ("log-linear", "gp"),
    "coefficients": ("log-linear",),
    "kernel": ("gp",),
    "variance": ("gp",),
    "length_scale": ("gp",),
}
_RELATIVE = "discrete.relative_rates"


class Predictor(Struct):
    file: str
    role: Literal["origin", "destination"] | None = msgspec.field(name="as", default=None)
    transform: Literal["log"] | None = None


class Transitions(NamedTuple):
    """One trait's transitions. Cells are flat places in its matrix."""

    states: Sequence[str]
    possible: Bools
    ties: list[list[int]]

    def name(self, cell: int, arrow: str = "->") -> str:
        return arrow.join(self.states[index] for index in divmod(cell, len(self.states)))

    def classes(self, model: str) -> tuple[Ints, list[str]]:
        """Each cell's class of equal rates, and the classes' labels, which are their first transitions."""
        cells = np.arange(self.possible.size).reshape(self.possible.shape)
        both_ways = self.possible & self.possible.T & (model == "SYM")
        first = np.where(both_ways, np.minimum(cells, cells.T), cells)
        for tie in [np.flatnonzero(self.possible)] if model == "ER" else self.ties:
            first[np.isin(first, first.take(tie))] = first.take(tie).min()
        classes = np.full_like(cells, -1)
        leaders, classes[self.possible] = np.unique(first[self.possible], return_inverse=True)
        return classes, [
            self.name(cell, "<->" if both_ways.flat[cell] else "->") for cell in leaders.tolist()
        ]


def read_rates(
    spec: "Spec", place: Place, traits: Mapping[str, Sequence[str]], inputs: Inputs
) -> tuple[Rates, Sequence[Rates], dict[str, Any]]:
    """The model, any rivals to test, and the keys that describe it."""
    has_free_rates = spec.relative_rates is not None or spec.tied
    model = spec.model or ("log-linear" if spec.predictors else "ARD" if has_free_rates else "ER")
    for key, models in _MODELS_WITH.items():
        if getattr(spec, key) is not None and model not in models:
            raise place[key].error(f"is for {' or '.join(models)}, not {model}. Remove it or set 'model'.")
    options: dict[str, Any] = {"model": model, "forbidden": spec.forbidden, "tied": spec.tied}
    transitions, num_changes = _read_transitions(spec, place, traits), typical_changes(len(inputs.names))
    if len(traits) == 2:
        dependence = options["dependence"] = spec.dependence or "dependent"
        return *_read_pair(spec, place, model, dependence, transitions, num_changes), options
    for key in ("dependence", "shares"):
        if getattr(spec, key) is not None:
            raise place[key].error("is for two traits. Write 'column: [A, B]', or remove it.")
    [moves] = transitions.values()
    if model in ("log-linear", "gp"):
        rates, options["predictors"] = _read_regression(spec, place, model, moves, num_changes)
        return rates, (), options
    rates = general = _read_tied(place["relative_rates"], spec.relative_rates, model, moves, num_changes)
    for simpler in {"ARD": ("SYM", "ER"), "SYM": ("ER",), "ER": ()}[model] if _all_free(rates) else ():
        nested = TiedRates(simpler, *moves.classes(simpler), num_changes)
        general.simpler, general = nested, nested
    return rates, (), options


def _all_free(rates: Rates) -> bool:
    return not any(parameter.fixed for parameter in rates.parameters)


def _read_transitions(
    spec: "Spec", place: Place, traits: Mapping[str, Sequence[str]]
) -> dict[str, Transitions]:
    """With two traits, a transition is written COLUMN:A->B."""
    result = {
        column: Transitions(states, ~np.eye(len(states), dtype=bool), []) for column, states in traits.items()
    }
    known: dict[str, tuple[str, list[int]]] = {}
    for column, moves in result.items() if spec.forbidden or spec.tied else ():
        prefix, size = f"{column}:" * (len(traits) > 1), len(moves.states)
        for cell in np.flatnonzero(moves.possible).tolist():
            known[prefix + moves.name(cell)] = column, [cell]
            known[prefix + moves.name(cell, "<->")] = column, [cell, cell % size * size + cell // size]

    def find(text: str, where: Place) -> tuple[str, list[int]]:
        text = text if text in known else text.replace(" <-> ", "<->").replace(" -> ", "->")
        if text not in known:
            raise where.error(f"{show(text)} is not a transition. {did_you_mean(text, known)}")
        return known[text]

    for index, text in enumerate(spec.forbidden or ()):
        column, cells = find(text, place["forbidden"][index])
        result[column].possible.put(cells, False)
        if not result[column].possible.any():
            raise place["forbidden"].error(f"leaves {show(column)} no transition. Allow at least one.")
    for index, group in enumerate(spec.tied or ()):
        found = [find(text, place["tied"][index]) for text in group]
        tie = [cell for _, cells in found for cell in cells]
        if len(tie) < 2 or len({column for column, _ in found}) > 1:
            raise place["tied"][index].error(
                "tie two or more transitions of one trait, as in [[A->B, B->C]]."
            )
        if not result[found[0][0]].possible.take(tie).all():
            raise place["tied"][index].error("has a forbidden transition. Remove it from one of the lists.")
        result[found[0][0]].ties.append(tie)
    return result


def _read_tied(
    place: Place, given: Any, model: str, moves: Transitions, num_changes: float, key: str = _RELATIVE
) -> TiedRates:
    classes, labels = moves.classes(model)
    if given is not None and model == "ER":
        raise place.error("ER has only one rate. Use SYM or ARD, or remove this.")
    if given is not None and is_estimated(given, [*labels, *moves.states]):
        given = {**given, "start": _by_class(place["start"], given.get("start"), moves, classes)}
    else:
        given = _by_class(place, given, moves, classes)
    return TiedRates(model, classes, labels, num_changes, _read_shares(place, given, labels), key)


def _by_class(place: Place, given: Any, moves: Transitions, classes: Ints) -> Any:
    """One number for each class if `given` is a matrix or its file, and otherwise `given` itself."""
    states, rows = moves.states, list(given.values()) if isinstance(given, dict) else given
    if isinstance(given, str) and not is_number(given):
        matrix = read_state_matrix(place.file(given), states)
    elif isinstance(rows, list) and any(isinstance(row, list | dict) for row in rows):
        if isinstance(given, dict):
            given = {
                state: {state: "0"} | row if isinstance(row, dict) else row for state, row in given.items()
            }
        matrix = place.numbers(given, states, states).reshape(classes.shape)
    else:
        return given
    np.fill_diagonal(matrix, 0)
    values = np.zeros(classes.max() + 2)
    values[classes[moves.possible]] = matrix[moves.possible]
    for cell in np.flatnonzero(~np.isclose(matrix, values[classes], rtol=1e-5, atol=0)).tolist():
        cause = (
            "differs from a rate that the model ties it to" if moves.possible.flat[cell] else "is forbidden"
        )
        raise place.error(
            f"{moves.name(cell)} is {matrix.flat[cell]:g}, but {cause}. Change it or the model."
        )
    return values[:-1].tolist()


def _read_shares(place: Place, given: Any, labels: Sequence[str]) -> Setting:
    """Numbers at any scale."""
    setting = place.setting(given, labels, domain="nonnegative")
    if setting.value is None:
        return setting
    if not setting.value.any():
        raise place.error("all are 0. Make at least one positive.")
    return Setting(setting.value / setting.value.sum(), setting.fixed, setting.prior)


def _read_pair(
    spec: "Spec",
    place: Place,
    model: str,
    dependence: str,
    transitions: Mapping[str, Transitions],
    num_changes: float,
) -> tuple[Rates, Sequence[Rates]]:
    if model not in ("ER", "SYM", "ARD"):
        raise place["model"].error(f"{model} is for one trait. Use ER, SYM or ARD, or one column.")
    if dependence == "dependent" and spec.shares is not None:
        raise place["shares"].error("is not part of the dependent model. Remove it, or set 'dependence'.")
    columns, relative = list(transitions), place["relative_rates"]
    given = {} if dependence == "dependent" else relative.convert(spec.relative_rates or {}, dict[str, Any])
    for column in given.keys() - set(columns):
        raise relative[column].error(f"is not a modelled column. Use {' or '.join(columns)}.")
    traits = [
        _read_tied(
            relative[column], given.get(column), model, moves, num_changes / 2, f"{_RELATIVE}.{column}"
        )
        for column, moves in transitions.items()
    ]
    classes, labels = dependent_rates(traits, columns, [moves.states for moves in transitions.values()])
    if dependence == "dependent":
        setting = _read_shares(relative, spec.relative_rates, labels)
    else:
        setting = _read_shares(
            place["shares"], spec.shares, [*columns, "both"][: 2 + (dependence == "simultaneous")]
        )
    settings = {dependence: setting}
    models: list[Rates] = [
        PairRates(traits, columns, False, num_changes, settings.get("independent")),
        TiedRates("dependent", classes, labels, num_changes, settings.get("dependent")),
        PairRates(traits, columns, True, num_changes, settings.get("simultaneous")),
    ]
    [chosen] = [rates for rates in models if rates.name == dependence]
    if not _all_free(chosen):
        return chosen, ()
    models[1].simpler = models[2].simpler = models[0]
    return chosen, models


def predictor_file(place: Place, given: Any) -> tuple[Path, Predictor]:
    predictor = place.convert({"file": given} if isinstance(given, str) else given, Predictor)
    return place.file(predictor.file), predictor


def _read_regression(
    spec: "Spec", place: Place, model: str, moves: Transitions, num_changes: float
) -> tuple[Rates, dict[str, Any]]:
    if not spec.predictors:
        raise place["predictors"].error(f"{model} needs at least one, as in {{distance: distance.csv}}.")
    matrices, described = {}, {}
    for name, given in spec.predictors.items():
        path, predictor = predictor_file(place["predictors"][name], given)
        matrices[name] = _read_predictor(place["predictors"][name], path, predictor, moves)
        described[name] = path if isinstance(given, str) else {**given, "file": path}
    names, effects = list(matrices), None
    switch = str(spec.random_effects).lower()
    if switch not in ("none", "false", "no"):
        given = None if switch in ("true", "yes") else spec.random_effects
        effects = place["random_effects"].setting(given, domain="positive")
    transitions = [moves.name(cell) for cell in np.flatnonzero(moves.possible).tolist()]
    design = Design(moves.possible, transitions, matrices, effects)
    if model == "log-linear":
        return LogLinear(
            design, num_changes, place["coefficients"].setting(spec.coefficients, names)
        ), described
    variance = place["variance"].setting(spec.variance, names, domain="positive")
    length_scale = place["length_scale"].setting(spec.length_scale, names, domain="positive")
    with place["length_scale"].blamed():
        return GaussianProcess(
            design, spec.kernel or "squared-exponential", variance, length_scale
        ), described


def _read_predictor(place: Place, path: Path, predictor: Predictor, moves: Transitions) -> Floats:
    size = len(moves.states)
    if predictor.role is None:
        matrix = read_state_matrix(path, moves.states)
    else:
        matrix = np.tile(read_state_values(path, moves.states), (size, 1))
        matrix = matrix.T.copy() if predictor.role == "origin" else matrix
    if predictor.transform == "log":
        np.fill_diagonal(matrix, 1.0)
        for cell in np.flatnonzero(matrix <= 0).tolist():
            raise place.error(
                f"{moves.name(cell)} has {matrix.flat[cell]:g} in {path}, which has no logarithm. Remove "
                "'transform', or make every value positive."
            )
        matrix = np.log(matrix)
    if np.ptp(matrix[moves.possible]) == 0:
        raise place.error(f"{path} gives every transition the same value, so it explains nothing. Remove it.")
    return matrix
