"""What a section of the page is made of."""

import colorsys
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

MAX_ROWS = 2000
_ROWS_IN_VIEW = 17
_PALETTE = (
    "#2a78b5 #e8862a #3a9d5d #cf3f45 #8a63b8 #8c5a44 #dd76b8 #1fb0bf #b0ad22 #49535e "
    "#8fc1e8 #f3c15f #95d18a #f29a93 #c4aee0 #14476b #1d5e3a #7e1f4f #c9a58a #6d6a12"
)


@dataclass(frozen=True)
class Figure:
    name: str
    svg: Markup
    caption: str


class Listing:
    """A table as text."""

    def __init__(
        self,
        columns: Sequence[str],
        rows: Sequence[Sequence[Any]],
        caption: str = "",
        marked: Collection[int] = (),
    ) -> None:
        self.columns, self.caption, self.marked = columns, caption, marked
        if len(rows) > MAX_ROWS:
            self.caption += f" The first {MAX_ROWS:,} of {len(rows):,} rows; the result files have them all."
        elif len(rows) > _ROWS_IN_VIEW:
            self.caption += f" Scroll for all {len(rows):,} rows."
        self.rows = [list(map(text, row, columns)) for row in rows[:MAX_ROWS]]
        self.is_text = [any(isinstance(row[index], str) for row in rows) for index in range(len(columns))]

    @classmethod
    def of_records(
        cls,
        records: Sequence[Mapping[str, Any]],
        caption: str = "",
        marked: Collection[int] = (),
        order: Sequence[str] = (),
    ) -> "Listing":
        """A column for each key that holds a plain value in some record, as met or in `order`."""
        plain = (
            key for record in records for key, value in record.items() if isinstance(value, str | int | float)
        )
        keys = list(dict.fromkeys(plain))
        keys = [key for key in order if key in keys] or keys
        rows = [[record.get(key) for key in keys] for record in records]
        return cls([heading(key) for key in keys], rows, caption, marked)


@dataclass
class Section:
    title: str
    paragraphs: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    tables: list[Listing] = field(default_factory=list)
    code: str = ""
    references: list[str] = field(default_factory=list)


_HEADINGS = {
    "aic": "AIC",
    "bic": "BIC",
    "ess": "ESS",
    "r_hat": "R-hat",
    "least_ess": "Least ESS",
    "largest_r_hat": "Largest R-hat",
    "warm_up": "Warm-up",
    "sd": "s.d.",
    "p_value": "p",
    "q_value": "q",
    "lower": "95% from",
    "upper": "to",
    "log_likelihood": "Log-likelihood",
    "num_parameters": "Parameters",
}


def heading(key: str) -> str:
    return _HEADINGS.get(key) or key.removeprefix("num_").replace("_", " ").capitalize()


def text(value: Any, title: str = "") -> str:
    """Numbers get four significant digits, or two decimals if that is more, except for diagnostics."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        digits = f"{value:.2f}" if 100 <= abs(value) < 1e9 else f"{value:.4g}"
        if title.endswith(("ESS", "R-hat")):
            digits = f"{value:.0f}" if title.endswith("ESS") else f"{value:.3f}"
        return "" if math.isnan(value) else digits.replace("-", "−").replace("inf", "∞")
    return "" if value is None else str(value)


def state_colours(states: Iterable[str]) -> dict[str, str]:
    """One colour for each state, whatever their order, so that every figure agrees."""
    return {state: _colour(index) for index, state in enumerate(sorted(set(states)))}


def _colour(index: int) -> str:
    if index < len(chosen := _PALETTE.split()):
        return chosen[index]
    channels = colorsys.hls_to_rgb(index * 0.381966 % 1, (0.35, 0.5, 0.65)[index % 3], 0.65)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()
