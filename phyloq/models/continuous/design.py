"""A checked continuous model and its data, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from phyloq.core.arrays import Bools, Floats
from phyloq.core.settings import Setting
from phyloq.models.continuous.regimes import Regimes


@dataclass(frozen=True, eq=False)
class Design:
    columns: tuple[str, ...]
    values: Floats
    """A row for each tip, with NaN where missing. All of it is missing when simulating."""
    model: str = "OU"
    drift_form: str = "general"
    root: str = "optimum"
    """Or stationary, conjugate, integrated, or `value` for a parameter of its own."""
    settings: Mapping[str, Setting] = field(default_factory=dict)
    """For drift, optimum, diffusion and root; and for measurement_error if the model has that parameter."""
    standard_errors: Floats | None = None
    """Known ones, shaped as the values."""
    regimes: Regimes | None = None
    standardize: bool = False
    thorough: bool = True
    """Whether to search hard for the highest maximum. A sampler needs only a fair start."""
    written: Mapping[str, Any] = field(default_factory=dict)
    """How a spec states the regimes and the known errors."""
    carried: Mapping[str, list[Any]] = field(default_factory=dict)
    """Columns of regimes and known errors, which a simulated table needs in order to be fitted."""
    notes: tuple[str, ...] = ()

    def setting(self, name: str) -> Setting:
        return self.settings.get(name, Setting())

    def exact(self) -> Bools:
        """The values that are present, and have no error."""
        extra = self.settings.get("measurement_error")
        exact = ~np.isnan(self.values) & (True if extra is None else extra.fixed and extra.value == 0)
        return exact if self.standard_errors is None else exact & (self.standard_errors == 0)
