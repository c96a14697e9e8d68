"""Raw spec values as checked types. Scalars arrive as text, and become numbers only where one is wanted."""

from functools import cache
from typing import Any

import msgspec
from msgspec import inspect as types

from phyloq.core.spelling import did_you_mean
from phyloq.spec.place import Place

_type_info = cache(types.type_info)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LISTS = (types.ListType, types.VarTupleType)


def convert(place: Place, given: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(_coerce(place, given, _type_info(kind)), kind)
    except msgspec.ValidationError as error:
        raise place.error(f"{error}.") from None


def _bare(kind: types.Type) -> types.Type:
    return kind.type if isinstance(kind, types.Metadata) else kind


def _coerce(place: Place, given: Any, kind: types.Type) -> Any:
    kind = _bare(kind)
    if isinstance(kind, types.AnyType):
        return given
    choices = [_bare(each) for each in kind.types] if isinstance(kind, types.UnionType) else [kind]
    if given is None and any(isinstance(each, types.NoneType) for each in choices):
        return None
    for choice in choices:
        if isinstance(given, dict) and isinstance(choice, types.StructType):
            return _coerce_struct(place, given, choice)
        if isinstance(given, dict) and isinstance(choice, types.DictType):
            return {key: _coerce(place[key], item, choice.value_type) for key, item in given.items()}
        if isinstance(given, list) and isinstance(choice, _LISTS):
            return [_coerce(place[index], item, choice.item_type) for index, item in enumerate(given)]
    if isinstance(given, str):
        # Text is the last resort, so that `float | str` gives a number where it can.
        for choice in sorted(choices, key=lambda each: isinstance(each, types.StrType)):
            if (value := _read_scalar(place, given, choice)) is not None:
                return value
        for choice in choices:
            if isinstance(choice, _LISTS):
                return [_coerce(place, given, choice.item_type)]
    found = {dict: "a table", list: "a list", type(None): "nothing"}.get(type(given)) or repr(given[:40])
    raise place.error(f"expected {describe(kind)}, not {found}.")


def _coerce_struct(place: Place, given: dict[str, Any], kind: types.StructType) -> dict[str, Any]:
    fields = {field.encode_name: field for field in kind.fields}
    for key in given:
        if key not in fields:
            raise place[key].error(f"unknown key. {did_you_mean(key, fields)}")
    for key, field in fields.items():
        if field.required and given.get(key) is None:
            raise place.error(f"needs the key {key}: {describe(field.type)}.")
    return {key: _coerce(place[key], x, fields[key].type) for key, x in given.items() if x is not None}


def _read_scalar(place: Place, text: str, kind: types.Type) -> Any:
    if isinstance(kind, types.StrType):
        return text
    if isinstance(kind, types.LiteralType):
        return next((value for value in kind.values if str(value).lower() == text.lower()), None)
    if isinstance(kind, types.BoolType):
        return _BOOLEANS.get(text.lower())
    if not isinstance(kind, types.IntType | types.FloatType):
        return None
    try:
        value = place.number(text)
    except ValueError:
        return None
    for broken, rule in (
        (kind.gt is not None and value <= kind.gt, f"above {kind.gt}"),
        (kind.ge is not None and value < kind.ge, f"at least {kind.ge}"),
        (kind.lt is not None and value >= kind.lt, f"below {kind.lt}"),
        (kind.le is not None and value > kind.le, f"at most {kind.le}"),
    ):
        if broken:
            raise place.error(f"must be {rule}, not {text}.")
    return value if isinstance(kind, types.FloatType) else int(value) if value.is_integer() else None


def describe(kind: types.Type) -> str:
    """A type in the words of the messages and the manual."""
    match _bare(kind):
        case types.UnionType(types=choices):
            return " or ".join(describe(each) for each in choices if not isinstance(each, types.NoneType))
        case types.LiteralType(values=values):
            return " | ".join(map(str, values))
        case types.StructType(fields=fields):
            return "{" + ", ".join(field.encode_name for field in fields) + "}"
        case types.ListType(item_type=item) | types.VarTupleType(item_type=item):
            return f"[{describe(item)}, ...]"
        case other:
            words = {
                types.StrType: "text",
                types.IntType: "a whole number",
                types.FloatType: "a number",
                types.BoolType: "true | false",
                types.DictType: "a table",
            }
            return words.get(type(other), "a value")
