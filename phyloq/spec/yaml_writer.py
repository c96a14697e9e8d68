"""A model's values as a spec that can be read back."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from phyloq.core.tree import Tree
from phyloq.spec.model_spec import SECTIONS

_ORDER = (*SECTIONS, "tree")
_PLAIN = re.compile(r"(?!(?i:null|true|false|yes|no|on|off)$)[A-Za-z][\w+./-]*")


def merge_sections(
    parts: Mapping[str, Mapping[str, Any]], tree: Tree, depends_on_root: bool
) -> dict[str, dict[str, Any]]:
    """Each part's section. One that also fills other sections gives them as keys of its own."""
    merged: dict[str, dict[str, Any]] = {name: {} for name in _ORDER}
    if depends_on_root and len(tree.children_of(tree.root)) > 2:  # Plain Newick cannot say so.
        merged["tree"]["root"] = "keep"
    for name, section in parts.items():
        for key, value in section.items():
            if key in merged:
                merged[key] |= value
            else:
                merged[name][key] = value
    return {name: section for name, section in merged.items() if section}


def format_spec(sections: Mapping[str, Any], folder: Path) -> str:
    """YAML for a file in this folder."""
    return "".join(f"{line}\n" for line in _lines(plain(sections, folder), ""))


def _lines(table: dict[str, Any], indent: str) -> Iterator[str]:
    """A line for each key, and for each row of a matrix. A library would take longer than a small fit."""
    for key, value in table.items():
        lead = f"{indent}{_inline(key)}:"
        if value and isinstance(value, dict):
            yield from (lead, *_lines(value, indent + "  "))
        elif isinstance(value, list) and any(isinstance(item, list | dict) for item in value):
            yield from (lead, *(f"{indent}- {_inline(item)}" for item in value))
        else:
            yield f"{lead} {_inline(value)}"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(key)}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if not isinstance(value, str):
        return repr(value) if isinstance(value, float) else json.dumps(value)
    if _PLAIN.fullmatch(value):
        return value
    escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in value)
    return f'"{"".join(escaped)}"'


def plain(value: Any, folder: Path) -> Any:
    """Built-in types only, with paths relative to a folder."""
    if isinstance(value, Mapping):
        return {str(key): plain(item, folder) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, folder) for item in value]
    if isinstance(value, Path):
        return os.path.relpath(value.resolve(), folder.resolve())
    return value.tolist() if hasattr(value, "tolist") else value
