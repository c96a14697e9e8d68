import os

import numpy as np
import pytest

from phyloq.core.errors import InputError
from phyloq.io import checkpoint
from phyloq.io.checkpoint import load_checkpoint, save_checkpoint


def test_state_comes_back_exactly(tmp_path):
    rng, array = np.random.default_rng(5), np.arange(6, dtype=np.int16).reshape(2, 3).T
    rng.integers(10, dtype=np.uint32)
    save_checkpoint(
        tmp_path / "state", {"rng": rng, "arrays": (array, np.empty((0, 2))), "x": np.float64(np.inf)}
    )
    state = load_checkpoint(tmp_path / "state")
    assert state["rng"].bit_generator.state == rng.bit_generator.state and state["x"] == np.inf
    assert np.array_equal(state["arrays"][0], array) and state["arrays"][0].dtype == np.int16
    assert state["arrays"][0].flags.writeable and state["arrays"][1].shape == (0, 2)
    assert load_checkpoint(tmp_path / "absent") is None


def test_any_damage_is_refused_and_the_file_kept(tmp_path):
    save_checkpoint(path := tmp_path / "state", {"x": np.arange(4.0)})
    whole = path.read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match="--redo"):
                load_checkpoint(path)
            assert path.read_bytes() == damaged


def test_another_format_is_named(tmp_path, monkeypatch):
    save_checkpoint(tmp_path / "state", {})
    monkeypatch.setattr(checkpoint, "FORMAT", 2)
    with pytest.raises(InputError, match="has format 1"):
        load_checkpoint(tmp_path / "state")


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, os.strerror(28))

    save_checkpoint(tmp_path / "state", {"x": 1})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        save_checkpoint(tmp_path / "state", {"x": 2})
    assert load_checkpoint(tmp_path / "state") == {"x": 1} and len(list(tmp_path.iterdir())) == 1
