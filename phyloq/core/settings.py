"""What a spec says about one parameter."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from phyloq.core.arrays import Floats


@dataclass(frozen=True)
class Prior:
    """A named distribution, such as Prior("gamma", {"shape": 1, "rate": 2})."""

    distribution: str
    arguments: Mapping[str, float | Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class Setting:
    """The default, with nothing set, estimates the parameter from its own start under its own prior."""

    value: Floats | None = None
    """Checked, flat and in the order of the parameter's labels: the fixed value, or else the start."""
    fixed: bool = False
    prior: Prior | None = None
