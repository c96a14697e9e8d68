import numpy as np

from phyloq.models.threads import even_slices


def test_even_slices_cover_every_item_once():
    assert even_slices(np.array([1.0, 1, 1, 1, 4, 2, 2]), 3) == [slice(0, 4), slice(4, 5), slice(5, 7)]
    assert even_slices(np.array([100.0, 1]), 5) == [slice(0, 1), slice(1, 2)]
    assert even_slices(np.ones(3), 1) == [slice(0, 3)]
