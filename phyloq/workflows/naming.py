"""Output names taken from input names."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from phyloq.core.errors import InputError
from phyloq.io.text import stem


def is_stream(path: str) -> bool:
    """Standard input, or a pipe that the shell named."""
    return path in ("-", "/dev/stdin") or path.startswith(("/dev/fd/", "/proc/self/fd/"))


def names_folder(prefix: str) -> bool:
    return prefix.rpartition("/")[2] in ("", ".", "..")


def base_name(path: str) -> str:
    return "stdin" if path == "-" else stem(path)


def file_safe(name: str) -> str:
    return re.sub(r"[/\\\x00-\x1f]|^\.", "_", name)[:120]


def distinct_names(paths: Sequence[str], reserved: Collection[str] = ()) -> list[str]:
    """Each file's stem. Equal stems take on their folders' names, and failing that their suffixes."""
    located = [Path(path).absolute() for path in paths]
    for path, times in Counter(located).items():
        if times > 1:
            raise InputError(f"{path} is given more than once. Name each alignment once.")
    folders = [path.parts[1:-1] for path in located]
    names = [base_name(path) for path in paths]
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        groups.setdefault(name.casefold(), []).append(index)
    for group in groups.values():
        depth, wanted = 0, len({folders[index] for index in group})
        while wanted > 1 and len({folders[index][-depth:] if depth else () for index in group}) < wanted:
            depth += 1
        repeats = Counter(folders[index] for index in group)
        for index in group:
            own = located[index].name.replace(".", "_") if repeats[folders[index]] > 1 else names[index]
            names[index] = "_".join([*folders[index][len(folders[index]) - depth :], own])
    return numbered_apart(names, reserved)


def numbered_apart(names: Sequence[str], reserved: Collection[str] = ()) -> list[str]:
    """Names that differ even where the file system ignores case."""
    taken, distinct = set(reserved), []
    for name in names:
        candidate, number = name, 1
        while candidate.casefold() in taken:
            number += 1
            candidate = f"{name}_{number}"
        taken.add(candidate.casefold())
        distinct.append(candidate)
    return distinct
