"""Run the benchmarks that are named, as MODULE or MODULE.PART, or all of them."""

import pkgutil
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

from benchmarks.harness import PARTS, PHYLOQ


def main(wanted: list[str]) -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name != "__main__":
            import_module(f"benchmarks.{module.name}")
    chosen = {word: [name for name in PARTS if word in (name, name.partition(".")[0])] for word in wanted}
    if unknown := [word for word, names in chosen.items() if not names]:
        sys.exit(f"There is no benchmark {unknown[0]}. Choose from {', '.join(PARTS)}.")
    subprocess.run([PHYLOQ, "warmup"], check=True, stdout=sys.stderr)
    failed = []
    for name in [name for names in chosen.values() for name in names] or PARTS:
        print(f"\n## {name}", flush=True)
        # A process of its own, since a child's peak memory starts from its parent's.
        module, _, function = name.partition(".")
        started, code = time.monotonic(), f"from benchmarks.{module} import {function}; {function}()"
        if subprocess.run([sys.executable, "-c", code]).returncode:
            failed.append(name)
        print(f"\nThat took {time.monotonic() - started:.0f} s.", flush=True)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


main(sys.argv[1:])
