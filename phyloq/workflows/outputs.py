"""The files of one prefix."""

from pathlib import Path


class Outputs:
    def __init__(self, prefix):
        self.prefix = prefix
        Path(f"{prefix}.checkpoint").mkdir(parents=True, exist_ok=True)

    def claim(self, suffix):
        return Path(f"{self.prefix}.{suffix}")

    def write(self, suffix, pieces):
        self.claim(suffix).write_text("".join(pieces))

    def checkpoint(self, name):
        return self.claim("checkpoint") / name
