"""Run the named benchmarks, or all of them."""

import pkgutil
import subprocess
import sys
from pathlib import Path


def main() -> None:
    folder = Path(__file__).parent
    modules = (module.name for module in pkgutil.iter_modules([str(folder)]) if module.name != "__main__")
    known = [name for name in modules if "\ndef main(" in (folder / f"{name}.py").read_text()]
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose from {', '.join(known)}.")
    for name in sys.argv[1:] or known:
        print(f"\n## {name}", flush=True)
        # A process of its own, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, "-c", f"from benchmarks.{name} import main; main()"], check=True)


main()
