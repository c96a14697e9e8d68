"""The cache, tried on a copy of the package that has two small kernels of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import phyloq

CALLEE = "from phyloq.kernels.jit import subroutine\n@subroutine\ndef constant():\n    return {}\n"
CALLER = """
from phyloq.kernels.callee import constant
from phyloq.kernels.jit import kernel
@kernel
def answer(size):
    return constant() + len(size)
"""
SCRIPT = """
import logging; logging.basicConfig(level=logging.INFO)
from phyloq.kernels.caller import answer
print(answer(((),) * 4), answer(((),) * 20))
"""


@pytest.fixture
def run(tmp_path):
    kernels = tmp_path / "phyloq" / "kernels"
    kernels.mkdir(parents=True)
    shutil.copy(Path(phyloq.__file__).parent / "kernels" / "jit.py", kernels)
    (kernels.parent / "__init__.py").touch()
    (kernels / "caller.py").write_text(CALLER)

    def run(constant, cache="cache"):
        """The answers, and whether it had to compile."""
        (kernels / "callee.py").write_text(CALLEE.format(constant))
        environment = os.environ | {"PHYLOQ_CACHE": str(tmp_path / cache)}
        command = [sys.executable, "-B", "-c", SCRIPT]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
        )
        return done.stdout.split(), "Compiling" in done.stderr

    return run


def test_cache_is_used_until_a_callee_changes_or_a_file_is_damaged(run, tmp_path):
    assert run(100) == (["104", "120"], True)
    assert run(100) == (["104", "120"], False)
    assert run(200) == (["204", "220"], True)
    for path in (tmp_path / "cache").glob("*/*"):
        path.write_bytes(path.read_bytes()[:-100])
    assert run(200) == (["204", "220"], True)


def test_a_cache_folder_that_cannot_be_made(run):
    assert run(100, cache="phyloq/__init__.py/cache") == (["104", "120"], True)


def test_a_new_kernel_calls_stored_code_that_allocates(run, tmp_path):
    caller = tmp_path / "phyloq" / "kernels" / "caller.py"
    constant = "len(np.ones(100))\nimport numpy as np"
    assert run(constant) == (["104", "120"], True)
    assert run(constant) == (["104", "120"], False)
    stored = next((tmp_path / "cache").glob("*/constant-*"))
    written = stored.stat().st_mtime_ns
    caller.write_text(CALLER.replace("+", "-"))
    assert run(constant) == (["96", "80"], True)
    assert stored.stat().st_mtime_ns == written
    min((tmp_path / "cache").glob("*/answer-*"), key=lambda path: -path.stat().st_mtime_ns).unlink()
    assert run(constant) == (["96", "80"], True)
    assert run(constant) == (["96", "80"], False)


def test_a_module_that_has_moved_is_compiled_again(run, tmp_path, monkeypatch):
    assert run(100) == (["104", "120"], True)
    kernels = tmp_path / "phyloq" / "kernels"
    (kernels / "caller.py").rename(kernels / "moved.py")
    monkeypatch.setitem(globals(), "SCRIPT", SCRIPT.replace("caller", "moved"))
    assert run(100) == (["104", "120"], True)
