"""The `qt` section: a gene and a phenotype that sometimes change together."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import numpy as np

from phyloq.core.arrays import Values
from phyloq.core.settings import Setting
from phyloq.core.tree import Tree
from phyloq.spec.discrete import DiscretePlan
from phyloq.spec.place import Place
from phyloq.spec.section import Given, Inputs, Plan, Section, doc
from phyloq.spec.sequence import SequencePlan

if TYPE_CHECKING:
    from phyloq.models.qt.component import Joint
    from phyloq.spec.model_spec import ModelSpec

MOST_STATES, MOST_PAIRS = 64, 100
FEWEST_TIPS_TO_JUDGE = 10


class Spec(Section):
    """The `sequence` and the `discrete` trait on a dated tree, with jumps that move both at once."""

    wraps = ("sequence", "discrete")

    algorithm: Annotated[
        Literal["1", "2", "product"],
        doc("An s-jump moves one site (`1`), each with chance `p` (`2`), or the site scanned (`product`)."),
    ] = "2"
    mu: Annotated[Given, doc("The gene's own substitutions per site and unit of time.")] = None
    own_rate: Annotated[Given, doc("The phenotype's own changes per unit of time.")] = msgspec.field(
        default=None, name="lambda"
    )
    nu: Annotated[Given, doc("S-jumps per unit of time.")] = None
    p: Annotated[Given, doc("For algorithm 2, the probability that an s-jump reaches a site.")] = None
    test: Annotated[bool, doc("Whether to run the link test.")] = True

    def plan(self, place: Place, inputs: Inputs, spec: "ModelSpec") -> "QtPlan":
        _check_company(place, inputs, spec)
        _check_lengths(place, inputs)
        section = spec.sections["discrete"]
        sequence = spec.sections["sequence"].plan(spec.place["sequence"], inputs, spec)
        trait = section.plan(spec.place["discrete"], inputs, spec)
        assert isinstance(sequence, SequencePlan) and isinstance(trait, DiscretePlan)
        _check_gene(spec.place["sequence"], sequence)
        _check_trait(spec.place["discrete"], section, trait)
        if self.algorithm == "product":
            _check_pairs(place["algorithm"], sequence, trait)
        if self.p is not None and self.algorithm != "2":
            raise place["p"].error("belongs to algorithm 2. Remove it, or use that algorithm.")
        rates = {"mu": self.mu, "lambda": self.own_rate, "nu": self.nu}
        settings = {key: place[key].setting(given, domain="nonnegative") for key, given in rates.items()}
        settings["p"] = place["p"].setting(self.p, domain="probability")
        plan = QtPlan(
            self.algorithm, sequence, trait, {f"qt.{key}": x for key, x in settings.items()}, self.test
        )
        plan.has_maximum = trait.has_maximum
        return plan


def _check_company(place: Place, inputs: Inputs, spec: "ModelSpec") -> None:
    options = inputs.options
    if inputs.tree is None or options.search or "clock" in spec.sections:
        raise place.error(
            "needs a tree that was dated from other data, since lengths estimated from this gene would "
            "absorb its bursts. Give one with -t, without --search or a clock."
        )
    if "continuous" in spec.sections:
        raise place.error("models one discrete trait. Fit the continuous section on its own.")
    if options.bootstrap or options.alrt or options.standard_bootstrap:
        raise place.error("takes the tree as given, so it has no branch support. Drop that option.")
    if options.ancestral or options.maps:
        raise place.error(
            "gives each branch's s-jumps, but no ancestral states or maps. For those, fit the gene or the "
            "trait alone."
        )


def is_ultrametric(tree: Tree) -> bool:
    depths = tree.depths()[: tree.num_tips]
    return bool(np.ptp(depths) <= 0.01 * depths.max())


def _check_lengths(place: Place, inputs: Inputs) -> None:
    assert inputs.tree is not None
    lengths, fault = inputs.tree.lengths[:-1], None
    is_judged = inputs.simulation is None and inputs.tree.num_tips >= FEWEST_TIPS_TO_JUDGE
    if np.isnan(lengths).all():
        fault = "has no branch lengths"
    elif not lengths.any():
        fault = "has only branches of length 0"
    elif is_judged and np.ptp(lengths) == 0 and not is_ultrametric(inputs.tree):
        fault = f"gives every branch the length {lengths[0]:g}, so it is a topology without times"
    if fault:
        raise place.error(
            f"the tree {fault}. Give one whose lengths are times, dated from other data than this gene."
        )


def _check_gene(place: Place, sequence: SequencePlan) -> None:
    model = sequence.models[0]
    if len(sequence.models) > 1:
        raise place["partitions"].error(
            "qt models one gene without partitions. Fit each on its own, as a batch."
        )
    if sequence.chooses_model:
        raise place["model"].error(
            "qt needs a named model, such as GTR+G4. Fit the alignment alone to choose one."
        )
    if not model.reversible:
        raise place["model"].error("qt needs a reversible model. Use GTR.")
    if model.variable_only:
        raise place["model"].error(
            "qt needs the constant sites too. Give the whole gene, and leave out +ASC."
        )


def _check_trait(place: Place, section: Section, trait: DiscretePlan) -> None:
    if getattr(section, "rate", None) is not None:
        raise place["rate"].error("under qt, qt.lambda is the phenotype's own rate. Move the value there.")
    if trait.approximate:
        raise place["gradient"].error("qt always uses the exact gradient. Remove this key.")
    if len(trait.process.states) > MOST_STATES:
        raise place["column"].error(f"qt takes at most {MOST_STATES} states. Merge the rare ones.")


def _check_pairs(place: Place, sequence: SequencePlan, trait: DiscretePlan) -> None:
    size = len(trait.process.states)
    pairs = sequence.models[0].alphabet.num_states * size
    if pairs > MOST_PAIRS:
        raise place.error(
            f"a site and this trait have {pairs} pairs of states, and the limit is {MOST_PAIRS}. Merge some "
            "states, or use algorithm 1 or 2."
        )
    if sequence.alignment is not None:
        codes = np.count_nonzero(np.bincount(sequence.alignment.codes.ravel()))
        if pairs + codes * max(size + 1, len(np.unique(trait.allowed, axis=0))) - codes * size > 250:
            raise place.error(
                "there are too many kinds of ambiguous character and state. Mark some as missing."
            )


@dataclass(eq=False)
class QtPlan(Plan):
    algorithm: str
    sequence: SequencePlan
    trait: DiscretePlan
    settings: dict[str, Setting]
    test: bool
    seed: int = 0
    most_walks: int = 1
    start: Values = field(default_factory=dict)
    """Values near the maximum, which also tune the sampler's proposals."""
    alone: dict[str, Values] = field(default_factory=dict)
    """The fits of the `gene` and of the `phenotype`, each without the other."""

    needs_lengths = True
    workflow = "qt"

    def build(self, tree: Tree, threads: int = 1) -> "Joint":
        from phyloq.models.qt.bursts import Bursts
        from phyloq.models.qt.product import Product
        from phyloq.models.qt.single import SingleJumps

        kinds: dict[str, type[Joint]] = {"1": SingleJumps, "2": Bursts, "product": Product}
        joint = kinds[self.algorithm](
            self.sequence.build(tree, threads), self.trait.build(tree), self.settings, self.seed
        )
        joint.most_walks = self.most_walks
        return joint.starting_at(self.start)

    def describe(self) -> str:
        form = "product form" if self.algorithm == "product" else f"algorithm {self.algorithm}"
        return f"{form} with {self.sequence.describe()} and {self.trait.describe()}"

    def memory(self, num_tips: int, threads: int) -> int:
        model, num_sites = self.sequence.models[0], len(self.sequence.partitions[0].sites)
        own = self.sequence.memory(num_tips, threads) + self.trait.memory(num_tips, threads)
        if self.algorithm == "product":
            pairs = model.alphabet.num_states * len(self.trait.process.states)
            return own + 80 * num_tips * pairs**2 + min(2000 * num_tips * num_sites, 400 << 20)
        num_classes = model.num_classes + model.invariant
        return own + 8 * num_tips * num_sites * (model.alphabet.num_states + 1) * num_classes
