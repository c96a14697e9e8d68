"""Fit damaged copies of valid inputs, with time and memory capped: python -m tests.io.mutations N [FIRST]."""

import contextlib
import faulthandler
import io
import json
import random
import re
import resource
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

from phyloq.cli.main import execute
from tests.io.examples import COMMANDS, FILES, files_of

SECONDS, BYTES = 120, 4 << 30
"""For one fit, with room to compile kernels."""
PIECES = [
    *"()[]{}:;,'\"|=>#&*!-.?/\\ \t\n\r",
    *("\0", "é", "\ufeff", "²", "NA", "null", "ant", "Asia", "[" * 3000, "(" * 3000, "A" * 3000),
]
NUMBERS = ["0", "-1", "1", "2", "1e-300", "1e-9", "1e9", "1e99", "1e400", "nan", ".inf", "", "9" * 30, "1,5"]


def mutate(text, rng):
    start = rng.randrange(len(text))
    end = min(len(text), start + rng.choice([1, 1, 2, 5, 20]))
    lines = text.splitlines(keepends=True)
    line = rng.randrange(len(lines))
    number = rng.choice(list(re.finditer(r"\d+(\.\d+)?|$", text)))
    words = list(re.finditer(r"\w+|$", text))
    word = rng.choice(words)
    with_number = text[: number.start()] + rng.choice(NUMBERS) + text[number.end() :]
    return rng.choice(
        [
            text[:start] + text[end:],
            text[:start] + rng.choice(PIECES) + text[start:],
            text[:start] + rng.choice(PIECES) + text[end:],
            text[:end] + text[start:],
            text[:start],
            "".join(lines[:line] + lines[line + 1 :]),
            "".join(lines[: line + 1] + lines[line:]),
            text[: word.start()] + rng.choice(words)[0] + text[word.end() :],
            with_number,
            with_number,
        ]
    )


def run(seed):
    """The exit status, and what was wrong with the outcome if anything."""
    rng = random.Random(seed)
    command = rng.choice(list(COMMANDS.values()))
    target = rng.choice(files_of(command))
    text = FILES[target]
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        text = mutate(text or "\n", rng)
    out, err = io.StringIO(), io.StringIO()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in files_of(command):
            Path(name).write_bytes((text if name == target else FILES[name]).encode())
        faulthandler.dump_traceback_later(SECONDS, exit=True, file=sys.__stderr__)
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), warnings.catch_warnings():
            warnings.simplefilter("always", RuntimeWarning)
            status = execute(["fit", *command.split(), "-T", "1", "--seed", "1", "--print", "json"])
    message = err.getvalue()
    is_clean = status in (0, 2, 3) and "Traceback" not in message and "Warning: " not in message
    if is_clean and (
        message.count("Error: ") == 1
        if status == 2
        else json.loads(out.getvalue())["log_likelihood"] is not None
    ):
        return status, None
    return status, f"seed {seed}: phyloq fit {command}\n{target}: {text[:400]!r}\n{message[-700:]}"


def main(count, first=0):
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    statuses, num_faults = Counter(), 0
    for seed in range(first, first + count):
        status, fault = run(seed)
        statuses[status] += 1
        if fault:
            num_faults += 1
            print(fault, flush=True)
    print(f"{num_faults} faults; exit statuses {dict(sorted(statuses.items()))}")
    return num_faults > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
