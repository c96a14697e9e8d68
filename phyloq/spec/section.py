"""What a model gives the rest of the program, in `phyloq/spec/NAME.py`.

That module is imported only when its section is used. It defines `class Spec(Section)`, whose `plan` checks
the section against the inputs and returns a `Plan`. Only the plan's `build` may import Numba or SciPy.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

import msgspec
import numpy as np

from phyloq.core.alignment import Alignment, Alphabet, Partition
from phyloq.core.arrays import Values
from phyloq.core.options import FitOptions, SimulateOptions
from phyloq.core.tree import Tree
from phyloq.io.tables import Traits
from phyloq.spec.place import Place

if TYPE_CHECKING:
    from phyloq.models.parts import Branches, Simulated
    from phyloq.spec.model_spec import ModelSpec

Given: TypeAlias = Any
"""A raw value, for `Place.setting`, `numbers` or `convert`: None, text, or lists and dicts of those."""


def doc(text: str, **limits: Any) -> msgspec.Meta:
    """A key's line in the manual, and any limits: `Annotated[int, doc("Classes.", ge=1)] = 4`."""
    return msgspec.Meta(description=text, **limits)


@dataclass(frozen=True, eq=False)
class Inputs:
    """The data, read, matched and pruned. Every tree, alignment and table has its tips in `names` order."""

    names: tuple[str, ...]
    trees: Sequence[Tree] = ()
    """All the trees of `-t`, or none if one is to be inferred."""
    alignment: Alignment | None = None
    partitions: Sequence[Partition] = ()
    """From `--partitions`, or one for each file under `--concatenate`."""
    traits: Traits | None = None
    options: FitOptions = field(default_factory=FitOptions)
    """The defaults, when simulating."""
    simulation: SimulateOptions | None = None
    """Set when simulating. There is then a tree, but no alignment or table."""

    @property
    def tree(self) -> Tree | None:
        return self.trees[0] if self.trees else None


class Struct(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A table of a spec. Each key is `name: Annotated[type, doc("...")] = default`."""


class Section(Struct):
    uses: ClassVar[tuple[str, ...]] = ()
    """The inputs that it can use: "alignment", "traits"."""
    wraps: ClassVar[tuple[str, ...]] = ()
    """Sections that must be present, and that this one plans and builds as part of itself."""

    @classmethod
    def from_string(cls, text: str, columns: Sequence[str], states: Sequence[str]) -> list[dict[str, Any]]:
        """The raw section for `-m text`, or none if the string is another section's.

        Several are fitted separately, one for each column. `states` is set only by `simulate --states`.
        """
        return []

    def alphabet(self, place: Place) -> Alphabet | None:
        """The alphabet to read alignments in, or None to tell it from the data."""
        return None

    def canonical(self, place: Place) -> Self:
        """The section in one spelling, where its keys allow several that mean the same."""
        return self

    def random_tree(
        self, spec: "ModelSpec", options: SimulateOptions, rng: np.random.Generator
    ) -> Tree | None:
        """A tree for `simulate --taxa`, if the spec itself says how to draw one."""
        return None

    def plan(self, place: Place, inputs: Inputs, spec: "ModelSpec") -> "Plan":
        """Check everything that can be checked without computing. `place` is this section's."""
        raise NotImplementedError


class SimulatedBranches(NamedTuple):
    branches: "Branches"
    data: "Simulated"
    """Such as the tips' dates, and each branch's true rate."""
    spec: dict[str, Any]


class Plan(ABC):
    """A checked section with its data. It is plain data, which is pickled for worker processes."""

    depends_on_root = True
    has_maximum = True
    """False for a model that has no ML form."""
    needs_lengths = False
    """Whether it refuses estimated branch lengths, and so implies `--fix-lengths`."""
    provides_lengths = False
    """True for a clock: `build` gives the Provider, and its workflow roots the tree unless told how."""
    averages_trees = False
    """Whether it can use all of `inputs.trees` under MCMC."""
    workflow: str | None = None
    """A module of `phyloq.workflows` that steers the run, with the hooks listed in `workflows/job.py`."""

    @abstractmethod
    def build(self, tree: Tree, threads: int = 1) -> Any:
        """The Component or Provider on this tree. When simulating, it has no data."""

    @abstractmethod
    def describe(self) -> str:
        """The expanded model in a few words, for the log and the summary."""

    def memory(self, num_tips: int, threads: int) -> int:
        """The bytes that one built copy needs while it is evaluated, roughly."""
        return 0

    def draw_effects(self, rng: np.random.Generator) -> Values:
        """For a simulation, the values that the model itself makes random, such as a Gaussian process."""
        return {}

    def values_behind(self, numbers: Mapping[str, Any]) -> Values:
        """Parameters that the results give only in another form, recovered from that form."""
        return {}

    def simulate_branches(self, tree: Tree, rng: np.random.Generator) -> SimulatedBranches:
        """A clock's draw of substitutions along a time tree, which `simulate` uses in place of `build`."""
        raise NotImplementedError
