"""The values that FigTree reads from comments, as in [&rate=0.5,place="Peru",range={1,2}]."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

_UNSAFE = str.maketrans('[]"\n', "()' ")
_ANNOTATION = re.compile(
    r'("[^"]*+"|[^,=&\[\]"]++)=(\{(?:"[^"]*+"|[^{}"]++|\{[^{}]*+\})*+\}|"[^"]*+"|[^,\]]*+)'
)
_NOT_FINITE = re.compile(r'(?:\{(?:[^"]*,)?)?-?(?:inf|nan)\b')
_ITEM = re.compile(r'"[^"]*"|[^,{}]+')


def format_annotations(annotations: Mapping[str, Sequence[Any]]) -> list[str]:
    """Each node's comment."""
    columns = []
    for key, values in annotations.items():
        lead = "," + (key if re.fullmatch(r"[\w.%+-]+", key) else _quoted(key)) + "="
        values = values.tolist() if isinstance(values, np.ndarray) else values
        columns.append(["" if value is None else lead + _format(value) for value in values])
    return [pairs and f"[&{pairs[1:]}]" for pairs in map("".join, zip(*columns, strict=True))]


def _format(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, str):
        return _quoted(value)
    if isinstance(value, (list, tuple, np.ndarray)):
        try:
            return "{" + ("%.10g," * len(value) % tuple(value))[:-1] + "}"
        except TypeError:
            return "{" + ",".join([_format(item) for item in value]) + "}"
    return f"{value:.10g}"


@lru_cache(maxsize=4096)
def _quoted(text: str) -> str:
    return f'"{text.translate(_UNSAFE)}"'


def parse_annotations(comment: str) -> dict[str, Any]:
    """The values in one node's comments. Nested lists are flattened, and what is not finite is left out."""
    return {
        key.strip('"'): list(map(_scalar, _ITEM.findall(value))) if value[:1] == "{" else _scalar(value)
        for key, value in _ANNOTATION.findall(comment)
        if not _NOT_FINITE.match(value)
    }


def _scalar(text: str) -> str | float:
    if text[:1] == '"':
        return text.strip('"')
    try:
        return float(text)
    except ValueError:
        return text
