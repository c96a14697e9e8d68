"""A model's values as a spec that can be read back."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phyloq.core.tree import Tree
from phyloq.spec.model_spec import SECTIONS

_ORDER = (*SECTIONS, "tree")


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
    from ruamel.yaml import YAML

    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = None, 110
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(plain(sections, folder), stream)
    return stream.getvalue()


def plain(value: Any, folder: Path) -> Any:
    """Built-in types only, with paths relative to a folder."""
    if isinstance(value, Mapping):
        return {str(key): plain(item, folder) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, folder) for item in value]
    if isinstance(value, Path):
        return os.path.relpath(value.resolve(), folder.resolve())
    return value.tolist() if hasattr(value, "tolist") else value
