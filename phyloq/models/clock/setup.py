"""A clock as plain data: what the spec asks for, and where dating the counts says to start."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from phyloq.core.arrays import Floats, Values
from phyloq.core.calendar import Calendar
from phyloq.core.settings import Setting

RATE, DISPERSION = "clock.rate", "clock.dispersion"
AGES, SCORES = "tree.ages", "clock.branch_scores"


@dataclass(frozen=True, eq=False)
class Start:
    """Arrays have one entry for each node of the tree."""

    ages: Floats
    changes: Floats
    """The substitutions that the alignment shows on each branch, without a clock."""
    sites: Floats
    values: Values
    """The rate, the dispersion and any of the tree prior's parameters."""


@dataclass(frozen=True, eq=False)
class Setup:
    calendar: Calendar
    relaxed: bool = False
    rate: Setting = field(default_factory=Setting)
    dispersion: Setting = field(default_factory=Setting)
    tree_prior: str = "coalescent"
    tree_settings: Mapping[str, Setting] = field(default_factory=dict)
    written: Mapping[str, Any] = field(default_factory=dict)
    """The section's keys that are not parameters."""
    sampling: bool = False
    """True for MCMC, under which there is a tree prior and a relaxed clock's substitutions are parameters."""
    fixed_ages: bool = False
    reversible: bool = True
    """Whether the alignment sees only the sum of the two branches at the root."""
    corrected: tuple[str, ...] = ()
    """Parameters that are held at their starts, which are estimates corrected for bias."""
