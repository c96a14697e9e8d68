"""A run's state on disk: plain data, with a version and a checksum, replaced whole or not at all."""

import json
import os
import struct
import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from phyloq.core.errors import InputError
from phyloq.io.text import replacing

FORMAT = 1
_MAGIC = b"phyloq checkpoint\n"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sII")
_ARRAY, _GENERATOR = 1, 2


def save_checkpoint(path: str | Path, state: Any) -> None:
    """Store nested dicts and lists of text, numbers, None, arrays and random generators."""
    payload = msgspec.msgpack.encode(state, enc_hook=_encode)
    with replacing(path, "wb") as file:
        file.write(_HEADER.pack(_MAGIC, FORMAT, zlib.crc32(payload)))
        file.write(payload)
        file.flush()
        os.fsync(file.fileno())


def load_checkpoint(path: str | Path) -> Any:
    """What was stored, with tuples as lists; or None if there is no such file."""
    try:
        stored = memoryview(Path(path).read_bytes())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{path}: cannot read this checkpoint: {error.strerror}") from error
    remedy = "Restore it from a copy, or start again with --redo, which keeps the old files."
    magic, version, checksum = _HEADER.unpack(bytes(stored[: _HEADER.size]).ljust(_HEADER.size))
    payload = stored[_HEADER.size :]
    if magic != _MAGIC or zlib.crc32(payload) != checksum:
        raise InputError(f"{path}: this checkpoint is damaged. {remedy}")
    if version != FORMAT:
        raise InputError(
            f"{path}: this checkpoint has format {version}, and this phyloq reads format {FORMAT}. "
            "Resume with the version that wrote it, or start again with --redo."
        )
    return msgspec.msgpack.decode(payload, ext_hook=_decode)


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return msgspec.msgpack.Ext(
            _ARRAY, msgspec.msgpack.encode((value.dtype.str, value.shape, value.tobytes()))
        )
    if isinstance(value, np.random.Generator):  # Its 128-bit integers do not fit MessagePack's.
        return msgspec.msgpack.Ext(_GENERATOR, json.dumps(value.bit_generator.state).encode())
    raise NotImplementedError(f"a checkpoint cannot hold {type(value).__name__}")


def _decode(code: int, data: memoryview) -> Any:
    if code == _ARRAY:
        dtype, shape, content = msgspec.msgpack.decode(data, type=tuple[str, list[int], bytearray])
        return np.frombuffer(content, dtype).reshape(shape)
    generator = np.random.default_rng(0)
    generator.bit_generator.state = json.loads(bytes(data))
    return generator
