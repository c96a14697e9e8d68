import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("count", [100, pytest.param(1000, marks=pytest.mark.validate)])
def test_damaged_inputs_give_a_result_or_one_message(count):
    done = subprocess.run(
        [sys.executable, "-m", "tests.io.mutations", str(count)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "{0: " in done.stdout and " 2: " in done.stdout
