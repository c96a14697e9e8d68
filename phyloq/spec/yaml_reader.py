"""A YAML file as text, lists and dicts, with the line of each key.

Scalars stay text, so that a state called NO or 007 survives until its key says what it is.
"""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from phyloq.core.errors import InputError
from phyloq.io.text import read_text
from phyloq.spec.place import Keys

MAX_CHARACTERS = 10_000_000
MAX_DEPTH = 12
MAX_VALUES = 1_000_000


def read_yaml(path: Path) -> tuple[Any, dict[Keys, int]]:
    text = read_text(path)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path}: a spec has at most {MAX_CHARACTERS:,} characters. Is this the right file?")
    try:
        reader = _Reader(path, YAML(typ="base", pure=True).parse(text))
        return reader.read_document(), reader.lines
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        if isinstance(error, InputError):
            raise
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        remedy = "Indent with spaces, close every bracket, and quote text that contains a colon."
        raise InputError(f"{where}: this is not valid YAML: {problem}. {remedy}") from None


class _Reader:
    def __init__(self, path: Path, stream: Any) -> None:
        self.path, self.stream = path, stream
        self.lines: dict[Keys, int] = {}
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.num_values = 0

    def error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self.path}, line {event.start_mark.line + 1}: {message}")

    def read_document(self) -> Any:
        document = None
        for event in self.stream:
            if isinstance(event, events.NodeEvent) and (value := self.read(event, ())) is not None:
                if document is not None:
                    raise self.error(event, "a second document starts here. Remove the --- above it.")
                document = value
        return document

    def read(self, event: Any, keys: Keys) -> Any:
        before = self.num_values
        self.num_values += 1
        if len(keys) > MAX_DEPTH or before > MAX_VALUES:
            raise self.error(event, f"a spec has at most {MAX_DEPTH} levels and {MAX_VALUES:,} values.")
        self.lines.setdefault(keys, event.start_mark.line + 1)
        value: Any
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"*{event.anchor} is not defined above. Quote it if it is text.")
            value, size = self.anchors[event.anchor]
            self.num_values += size
            return value
        if isinstance(event, events.ScalarEvent):
            is_null = not event.style and event.value in ("", "~", "null")
            value = None if is_null else event.value
        elif isinstance(event, events.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self.stream), events.SequenceEndEvent):
                value.append(self.read(item, (*keys, len(value))))
        else:
            value = self.read_table(keys)
        if event.anchor:
            self.anchors[event.anchor] = value, self.num_values - before
        return value

    def read_table(self, keys: Keys) -> dict[str, Any]:
        table: dict[str, Any] = {}
        while not isinstance(event := next(self.stream), events.MappingEndEvent):
            if not isinstance(event, events.ScalarEvent):
                raise self.error(event, "a key must be plain text.")
            below = (*keys, event.value)
            if event.value in table:
                raise self.error(event, f"{event.value} is also on line {self.lines[below]}. Keep only one.")
            self.lines[below] = event.start_mark.line + 1
            table[event.value] = self.read(next(self.stream), below)
        return table
