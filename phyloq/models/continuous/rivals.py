"""The drifts that an interval must allow for, beside the best.

Level tips show only exp(t S) D exp(t S)', for drift S and diffusion D. A rotation leaves that unchanged in a
plane where D is round. So the likelihood may have a peak for the other sense of rotation, chance peaks at
other frequencies, and a ridge that runs through all frequencies to one too fast to be seen.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from phyloq.core.arrays import Values
from phyloq.models.continuous.names import DRIFT, FREQUENCY, SPIN
from phyloq.models.continuous.search import CLOSE, Peak, Searcher, own_form, straightened
from phyloq.models.landscape import Rival
from phyloq.models.parts import Branches, Maximiser

if TYPE_CHECKING:
    from phyloq.models.continuous.component import Continuous


def rivals(component: "Continuous", values: Values, maximise: Maximiser) -> Iterator[Rival]:
    """The peaks that the search met; and those with a block reversed, stopped or turning without limit."""
    hidden = {parameter.name for parameter in component.drift.parameters}
    top = Peak(component.drift_matrix(values), {name: values[name] for name in values.keys() - hidden})
    peaks = component.survey.close if component.survey else []
    if component.drift.can_oscillate:
        peaks = [*peaks, *_respun(component, top, maximise)]
    for peak in peaks:
        yield Rival(peak.values_for(component), _along_ridge(component, peak))


def _unseen_speed(component: "Continuous") -> float:
    """An angular frequency at which nearly every branch has many turns."""
    tips = component.tree.lengths[: component.tree.num_tips]
    return 1000 / max(float(np.median(tips)), 1e-3 * component.scales.height)


def _respun(component: "Continuous", top: Peak, maximise: Maximiser) -> Iterator[Peak]:
    """Peaks from new spins for the top one's blocks. Any that a sample of tips rules out go no further."""
    searcher, form = Searcher(component, maximise, 0), own_form(component)
    blocks = searcher.blocks(form)
    unit, unseen = blocks.scales.drift_unit, _unseen_speed(component) * blocks.scales.height
    values = blocks.nearest(top.drift / unit)
    spins, count = values[SPIN], len(values[SPIN])
    changes = [np.where(one, new, spins) for one in np.eye(count) for new in (-spins, 0.0, unseen)]
    ranks = np.argsort(np.argsort(np.abs(spins)))
    changes += [np.where(ranks >= rank, unseen * (1 + ranks), spins) for rank in range(count - 1)]
    levels = range(len(searcher.samples) - 1)
    bars = [searcher.climb(form, top, level).height - component.margin - CLOSE for level in levels]
    for changed in changes:
        peak = Peak(unit * straightened(blocks, values | {SPIN: changed}))
        for level, bar in enumerate([*bars, -np.inf]):
            if (peak := searcher.climb(form, peak, level)).height < bar:
                break
        else:
            yield peak


def _along_ridge(component: "Continuous", peak: Peak) -> list[dict[str, float]]:
    """The drift's numbers as any rotation that is too fast to be seen stops, or grows in either sense."""
    roots, vectors = np.linalg.eig(peak.drift)
    unseen = np.where(np.abs(roots.imag) > _unseen_speed(component) / 2, 1j * roots.imag, 0)
    if not unseen.any():
        return []
    rotation, lengths = (vectors * unseen @ np.linalg.inv(vectors)).real, component.tree.lengths

    def numbers(speed: float) -> dict[str, float]:
        values = replace(peak, drift=peak.drift + (speed - 1) * rotation).values_for(component)
        summary = component.summarise(values, Branches(lengths, lengths))
        return {name: number for name, number in summary.items() if name.startswith((DRIFT, FREQUENCY))}

    fast, faster = numbers(1), numbers(10)
    growing = [name for name in fast if abs(faster[name]) > 5 * abs(fast[name])]
    stopped = {name: number for name, number in numbers(0).items() if name.startswith(FREQUENCY)}
    reversed_ = {name: -np.inf for name in growing if name.startswith(DRIFT)}
    return [stopped, reversed_, dict.fromkeys(growing, np.inf)]
