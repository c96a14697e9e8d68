"""One named parameter of a model."""

from dataclasses import dataclass, replace

from phyloq.core.arrays import Floats
from phyloq.core.settings import Prior, Setting
from phyloq.models.transforms import Transform


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    """Such as `sequence.frequencies`."""
    transform: Transform
    value: Floats
    """Flat: the start, or the fixed value."""
    prior: Prior | None = None
    """None where the owner's `log_prior` covers the parameter."""
    labels: tuple[str, ...] | None = None
    """One for each element, or None for a scalar."""
    information: float | Floats = 1.0
    """A rough Fisher information for each of the optimiser's coordinates, to precondition them."""
    fixed: bool = False
    given: bool = False
    """Whether the user chose the value."""
    counted: bool = False
    """Whether it is fixed at a value taken from the data, and so still counts towards AIC."""
    reported: bool = True
    """False for nuisance vectors, such as branch lengths, which the results give in another form."""
    hierarchical: bool = False
    """Whether it sets the spread of other parameters. The sampler's search for a mode then holds it."""

    def configured(self, setting: Setting) -> "Parameter":
        """This parameter as the spec wants it."""
        given = setting.value is not None
        value = self.value if setting.value is None else setting.value
        prior = setting.prior or self.prior
        if prior and self.prior and prior.distribution == self.prior.distribution == "lkj":
            prior = Prior("lkj", {**self.prior.arguments, **prior.arguments})  # The variances have units.
        return replace(self, value=value, fixed=setting.fixed, given=given, prior=prior)

    @property
    def element_names(self) -> list[str]:
        return [self.name] if self.labels is None else [f"{self.name}[{label}]" for label in self.labels]

    @property
    def num_estimated(self) -> int:
        return self.transform.size if self.counted or not self.fixed else 0
