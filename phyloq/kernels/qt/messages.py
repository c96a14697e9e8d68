"""Every column's messages for a gene, kept so that a change to one branch costs only its path to the root.

Every matrix is a function of a reversible Q, so it is I + V diag(spectrum) V^-1 for one basis V. A message
holds a bundle of eight columns of one rate class: a vector for each state, and one of binary exponents. Only
those at the top of inner branches are kept. A tip's is looked up by its codes, and the message at the bottom
of a branch is the product of its children's.
"""

from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels import simd
from phyloq.kernels.elementary import LOG_2, split_log
from phyloq.kernels.jit import inline, kernel, subroutine
from phyloq.kernels.products import transform_bundle
from phyloq.kernels.simd import Shape, full, load, maximum, power_of_two, shifted, store, unchecked

LANES = 8
ONE = simd.shape(1, LANES)


class Tour(NamedTuple):
    """A binary tree of steps. Counting down from the last goes depth first, the right child first."""

    left: Ints
    """-1 for a tip."""
    right: Ints
    """For a tip, its row of codes."""
    parent: Ints
    """The last step is its own."""
    branch: Ints
    """The root stands for no branch."""
    slot: Ints
    """A left child takes over its parent's."""
    place: Ints
    """Of an inner step's messages among the tops, as [class, bundle]."""


class Gene(NamedTuple):
    row: Shape
    """Whole vectors that hold a number for each state. They run on into whatever follows."""
    num_classes: int
    num_bundles: int
    num_codes: int
    codes: Any
    """uint8 [tip, column]."""
    profiles: Floats
    """[code, state], and then LANES of padding. The first codes are the states themselves."""
    weights: Floats
    """Of the columns."""
    num_groups: int
    groups: Ints
    """Bundles groups[g] to groups[g + 1] have the same weights."""
    basis: Floats
    """V, V', V^-1 and its transpose, and then LANES of padding."""
    exponents: Floats
    """[class, j]: the class's rate times Q's eigenvalue."""
    root: Floats
    """[class, state]."""
    spectra: Floats
    """[branch, class, j]."""


class Workspace(NamedTuple):
    tops: Floats
    stale: Ints
    """For each step, whether the messages at its top are out of date. That implies the same above it."""
    bottom: Floats
    """[class, bundle] for one step."""
    above: Floats
    """[slot, class, bundle]."""
    tables: Floats
    """Three of the size of the profiles."""


@simd.operation
def look_up(_: Any, table: Any, codes: Any, form: Any) -> Any:
    """The bundle that has row codes[lane] of `table` in each lane. It reads a little past the last row."""
    size = len(form[0])
    kind, quarter = simd.Vectors(table.dtype, size, LANES), simd.Vectors(table.dtype, 1, 4).vector

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def mixed(a: Any, b: Any, *lanes: int) -> Any:
            return builder.shuffle_vector(a, b, simd.Vectors(types.int32, 1, LANES).vector(list(lanes)))

        found = (builder.load(builder.gep(args[1], [simd.INT64(lane)])) for lane in range(LANES))
        starts = (builder.mul(builder.zext(code, simd.INT64), simd.INT64(size)) for code in found)
        rows, vectors = [builder.gep(args[0], [start]) for start in starts], []
        for block in range(-(-size // 4)):  # Transpose four states at a time.
            cells = [builder.load(simd.vector_at(builder, row, quarter, block), align=1) for row in rows]
            a, b, c, d = (mixed(cells[lane], cells[lane + 4], *range(8)) for lane in range(4))
            even = [mixed(*pair, 0, 8, 2, 10, 4, 12, 6, 14) for pair in ((a, b), (c, d))]
            odd = [mixed(*pair, 1, 9, 3, 11, 5, 13, 7, 15) for pair in ((a, b), (c, d))]
            vectors += [mixed(*pair, 0, 1, 8, 9, 4, 5, 12, 13) for pair in (even, odd)]
            vectors += [mixed(*pair, 2, 3, 10, 11, 6, 7, 14, 15) for pair in (even, odd)]
        return cgutils.pack_array(builder, vectors[:size])

    return kind(table, codes, form), emit


@subroutine
def _matrix(form: Shape, gene: Gene, branch: int, c: int, transposed: int, out: Any) -> None:
    """Lay out a branch's matrix, or its transpose, for `transform_bundle`."""
    size = len(form[0])
    spectrum = shifted(gene.spectra, (branch * gene.num_classes + c) * size)
    outer = shifted(gene.basis, (3 - 3 * transposed) * size * size)
    inner = shifted(gene.basis, (1 + transposed) * size * size)
    for j in range(size):
        column = load(gene.profiles, j * size, gene.row)
        for k in range(size):
            column += load(inner, k * size, gene.row) * (outer[j * size + k] * spectrum[k])
        store(out, j * size, maximum(column, 0.0))


@inline
def _table(form: Shape, gene: Gene, work: Workspace, number: int) -> Any:
    return shifted(work.tables, number * (gene.num_codes * len(form[0]) + LANES))


@subroutine
def _source(form: Shape, tour: Tour, gene: Gene, work: Workspace, step: int, c: int, side: int) -> Any:
    """What `_top` needs: whether the step is a tip, its table or its messages, and its codes."""
    size, row = len(form[0]), gene.row
    if tour.left[step] >= 0:
        plane = gene.num_bundles * (size + 1) * LANES
        return False, shifted(work.tops, tour.place[step] + c * plane), gene.codes
    table = _table(form, gene, work, side)
    _matrix(form, gene, tour.branch[step], c, 0, table)
    for code in range(size, gene.num_codes):
        column = full(table, 0.0, row)
        for j in range(size):
            column += load(table, j * size, row) * gene.profiles[code * size + j]
        store(table, code * size, column)
    return True, table, shifted(gene.codes, tour.right[step] * gene.num_bundles * LANES)


@inline
def _top(form: Shape, source: Any, bundle: int) -> tuple[Any, Any]:
    is_tip, numbers, codes = source
    if is_tip:
        return look_up(numbers, shifted(codes, bundle * LANES), form), full(numbers, 0.0, ONE)
    at = bundle * (len(form[0]) + 1) * LANES
    return load(numbers, at, form), load(numbers, at + len(form[0]) * LANES, ONE)


@inline
def _product(form: Shape, first: Any, second: Any, bundle: int) -> tuple[Any, Any]:
    (x, bits), (other, other_bits) = _top(form, first, bundle), _top(form, second, bundle)
    x *= other
    shift = simd.exponent(simd.fold_max(x, form[1]))
    return x * power_of_two(0.0 - shift), bits + other_bits + shift


@inline
def _put(form: Shape, messages: Any, bundle: int, x: Any, bits: Any) -> None:
    at = bundle * (len(form[0]) + 1) * LANES
    store(messages, at, x)
    store(messages, at + len(form[0]) * LANES, bits)


@subroutine
def _copy(form: Shape, gene: Gene, source: Any, out: Any) -> None:
    for bundle in range(gene.num_bundles):
        x, bits = _top(form, source, bundle)
        _put(form, out, bundle, x, bits)


@subroutine
def _multiply(form: Shape, gene: Gene, first: Any, second: Any, out: Any) -> None:
    for bundle in range(gene.num_bundles):
        x, bits = _product(form, first, second, bundle)
        _put(form, out, bundle, x, bits)


@subroutine
def refresh(form: Shape, tour: Tour, gene: Gene, work: Workspace, step: int) -> None:
    """Bring a step up to date, given that its children are."""
    if not work.stale[step]:
        return
    matrix = _table(form, gene, work, 2)
    for c in range(gene.num_classes if tour.left[step] >= 0 else 0):
        first = _source(form, tour, gene, work, tour.left[step], c, 0)
        second = _source(form, tour, gene, work, tour.right[step], c, 1)
        top = _source(form, tour, gene, work, step, c, 2)[1]
        _matrix(form, gene, tour.branch[step], c, 0, matrix)
        for bundle in range(gene.num_bundles):
            x, bits = _product(form, first, second, bundle)
            _put(form, top, bundle, transform_bundle(matrix, 0, x), bits)
    work.stale[tour.parent[step]] = 1
    work.stale[step] = 0


@subroutine
def find_bottom(form: Shape, tour: Tour, gene: Gene, work: Workspace, step: int) -> int:
    """Fill `work.bottom`, and return the distance between its classes: 0 for a tip, where one serves all."""
    if tour.left[step] < 0:
        codes = shifted(gene.codes, tour.right[step] * gene.num_bundles * LANES)
        _copy(form, gene, (True, gene.profiles, codes), work.bottom)
        return 0
    plane = gene.num_bundles * (len(form[0]) + 1) * LANES
    for c in range(gene.num_classes):
        first = _source(form, tour, gene, work, tour.left[step], c, 0)
        second = _source(form, tour, gene, work, tour.right[step], c, 1)
        _multiply(form, gene, first, second, shifted(work.bottom, c * plane))
    return plane


@subroutine
def find_top(form: Shape, tour: Tour, gene: Gene, work: Workspace, step: int) -> Any:
    """The step's messages as [class, bundle]. A tip's take the place of the messages from above."""
    if tour.left[step] >= 0:
        return shifted(work.tops, tour.place[step])
    for c in range(gene.num_classes):
        tip = _source(form, tour, gene, work, step, c, 0)
        _copy(form, gene, tip, shifted(work.above, c * gene.num_bundles * (len(form[0]) + 1) * LANES))
    return work.above


@inline
def above_of(form: Shape, tour: Tour, gene: Gene, work: Workspace, step: int, c: int) -> Any:
    plane = gene.num_bundles * (len(form[0]) + 1) * LANES
    return shifted(work.above, (tour.slot[step] * gene.num_classes + c) * plane)


@subroutine
def enter(form: Shape, tour: Tour, gene: Gene, work: Workspace, step: int) -> None:
    """Find the message from above, at the top of the step's branch."""
    parent = tour.parent[step]
    for c in range(gene.num_classes):
        beside = _source(form, tour, gene, work, tour.left[parent] + tour.right[parent] - step, c, 0)
        outside = False, above_of(form, tour, gene, work, parent, c), gene.codes
        _multiply(form, gene, beside, outside, above_of(form, tour, gene, work, step, c))


@subroutine
def cross(form: Shape, tour: Tour, gene: Gene, work: Workspace, step: int) -> None:
    """Carry the message from above to the bottom of the step's branch."""
    length = (len(form[0]) + 1) * LANES
    for c in range(gene.num_classes):
        _matrix(form, gene, tour.branch[step], c, 1, work.tables)
        above = above_of(form, tour, gene, work, step, c)
        for at in range(0, gene.num_bundles * length, length):
            store(above, at, transform_bundle(work.tables, 0, load(above, at, form)))


@inline
def weighted(form: Shape, start: Any, vectors: Any, factors: Any) -> Any:
    for j in range(len(form[0])):
        start += load(vectors, j * LANES, ONE) * factors[j]
    return start


@kernel
def climb(form: Shape, steps: Tour, model: Gene, space: Workspace) -> float:
    """Bring the messages from below up to date, and return the log-likelihood."""
    tour, gene, work = unchecked(steps), unchecked(model), unchecked(space)
    size, last = len(form[0]), len(steps.left) - 1
    for step in range(last):
        refresh(form, tour, gene, work, step)
    stride = find_bottom(form, tour, gene, work, last)
    sums = zero = full(work.tops, 0.0, ONE)
    for bundle in range(gene.num_bundles):
        below, most, chance = shifted(work.bottom, bundle * (size + 1) * LANES), zero - 1e18, zero
        for c in range(gene.num_classes):
            most = maximum(most, load(below, c * stride + size * LANES, ONE))
        for c in range(gene.num_classes):
            scale = power_of_two(load(below, c * stride + size * LANES, ONE) - most)
            chance += scale * weighted(form, zero, shifted(below, c * stride), shifted(gene.root, c * size))
        rest, power = split_log(maximum(chance, 1e-300))
        sums += load(gene.weights, bundle * LANES, ONE) * (rest + (power + most) * LOG_2)
    return simd.total(sums)
