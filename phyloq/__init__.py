"""Fast phylogenetic inference for sequences, traits and dates.

Each function imports what it needs when it is called, so importing the package costs nothing.
"""

from typing import TYPE_CHECKING, Any

from phyloq.core.errors import InputError
from phyloq.core.version import __version__

if TYPE_CHECKING:
    from phyloq.workflows.objective import Objective
    from phyloq.workflows.substitution import SubstitutionModel

__all__ = ["InputError", "__version__", "fit", "objective", "simulate", "substitution_model"]


def fit(alignment: Any = None, **options: Any) -> Any:
    """Run `phyloq fit`, with its options as keywords. Files are written only if `prefix` is given.

    Returns the content of PREFIX.json with the Newick text as `.tree`, or a list of those for a batch.
    """
    from phyloq.core.options import FitOptions
    from phyloq.workflows import fit as workflow
    from phyloq.workflows.blas import SingleThreadedBlas

    checked = FitOptions.checked({"alignment": alignment, **options})
    with SingleThreadedBlas():
        return workflow.fit(checked, checked.command("fit"))


def simulate(model: Any = None, **options: Any) -> Any:
    """Run `phyloq simulate`, with its options as keywords. Files are written only if `prefix` is given.

    Returns the `.sequences`, `.traits`, true `.tree` and true `.model`, or a list of those for `replicates`.
    """
    from phyloq.core.options import SimulateOptions
    from phyloq.workflows import simulate as workflow
    from phyloq.workflows.blas import SingleThreadedBlas

    checked = SimulateOptions.checked({"model": model, **options})
    with SingleThreadedBlas():
        return workflow.simulate(checked, checked.command("simulate"))


def objective(alignment: Any = None, **options: Any) -> "Objective":
    """The differentiable log-likelihood of the model that `fit` would fit, on one thread by default."""
    from phyloq.core.options import FitOptions
    from phyloq.workflows.objective import Objective

    return Objective(FitOptions.checked({"alignment": alignment, **options}))


def substitution_model(string: str, states: str = "") -> "SubstitutionModel":
    """A sequence model's `.frequencies`, `.rate_matrix`, `.mean_rate` and `.transition_matrices(times)`."""
    from phyloq.workflows.substitution import SubstitutionModel

    return SubstitutionModel(string, states)
