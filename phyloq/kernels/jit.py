"""The one compilation policy: serial kernels that release the GIL, behind a cache that cannot go stale.

Numba's own cache looks only at a function's own file, and keeps all its signatures under one index that
concurrent first runs can corrupt. Here each signature has a file of its own, written by rename and named
by everything that its machine code depends on.
"""

import atexit
import hashlib
import logging
import os
import pickle
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import numba
import numpy as np
import platformdirs
from llvmlite import binding
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import compile_result
from numba.core.runtime import _nrt_python

Function = TypeVar("Function", bound=Callable[..., Any])

logger = logging.getLogger("phyloq")
_KERNEL_IMPORT = re.compile(rb"^\s*from phyloq\.kernels([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_STORED_FIELDS = ("fndesc", "environment", "signature", "objectmode", "lifted", "reload_init")


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It may close over integers and other kernels."""
    return _compile(function, {"contract"})


def summing_kernel(function: Function) -> Function:
    """As `kernel`, but sums may be reordered so that they vectorise."""
    return _compile(function, {"contract", "reassoc"})


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call. It compiles in about half the time of a kernel."""
    return _compile(function, {"contract"}, no_cpython_wrapper=True)


def inline(function: Function) -> Function:
    """As `subroutine`, and always inlined by LLVM."""
    return _compile(function, {"contract"}, no_cpython_wrapper=True, forceinline=True)


def _compile(function: Any, fastmath: set[str], **options: bool) -> Any:
    # Specialisations that shared a name could also share a symbol, and run each other's machine code.
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    if captured:
        function.__qualname__ += "_" + _digest(*(getattr(value, "__qualname__", value) for value in captured))
    dispatcher: Any = numba.njit(
        nogil=True, error_model="numpy", fastmath=fastmath, no_cfunc_wrapper=True, **options
    )(function)
    if function.__module__.startswith("phyloq.kernels."):
        dispatcher._cache = _Cache(function, callable_from_python=not options)
    return dispatcher


@cache
def cache_folder() -> Path:
    """$PHYLOQ_CACHE or the user's cache folder; a private temporary one where that cannot be made."""
    folder = Path(os.environ.get("PHYLOQ_CACHE") or platformdirs.user_cache_dir("phyloq"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="phyloq-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@cache
def _source_digest(path: Path) -> str:
    """Hash a kernel module together with every kernel module that it imports."""
    source, here = path.read_bytes(), Path(__file__).parent
    imported = set()
    for module, names in _KERNEL_IMPORT.findall(source):
        stem = here.joinpath(*module.decode().split("."))
        imported |= {stem, *(stem / name for name in re.findall(r"\w+", names.decode()))}
    files = sorted(stem.with_suffix(".py") for stem in imported)
    return _digest(source, *(_source_digest(file) for file in files if file.is_file() and file != path))


@cache
def _announce_compilation() -> None:
    logger.info("Compiling kernels for this processor. Later runs load them from %s.", cache_folder())


class _Cache(NullCache):
    def __init__(self, function: Any, callable_from_python: bool) -> None:
        self._function = function
        self._callable_from_python = callable_from_python

    def _path(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        machine = (
            sys.version,
            numba.__version__,
            llvmlite.__version__,
            np.__version__,
            codegen.magic_tuple(),
        )
        source = _source_digest(Path(function.__code__.co_filename))
        key = _digest(source, function.__module__, function.__qualname__, signature, numba.config.BOUNDSCHECK)
        return cache_folder() / _digest(*machine) / f"{function.__name__}-{key}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            stored = self._path(sig, target_context.codegen()).read_bytes()
        except OSError:
            stored = b""
        if stored[:32] != hashlib.sha256(stored[32:]).digest():
            if self._callable_from_python:
                _announce_compilation()
            return None
        code, environments, fields = pickle.loads(stored[32:])
        _link_allocator()
        library = _StoredLibrary(target_context.codegen(), *code)
        for environment in environments:
            library.codegen.set_env(environment.env_name, environment)
        return compile_result(
            target_context=target_context,
            typing_context=target_context.typing_context,
            library=library,
            entry_point=target_context.get_executable(library, fields["fndesc"], fields["environment"]),
            **fields,
        )

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            return
        (name, _, code), *_, environments = cres._reduce()
        # Loading an environment imports its module, and the code of a callee reads only its constants.
        environments = [environment for environment in environments if environment.consts]
        fields = {field: getattr(cres, field) for field in _STORED_FIELDS}
        path, payload = self._path(sig, cres.codegen), serialize.dumps(((name, *code), environments, fields))
        with suppress(OSError):  # A read-only or full cache costs only another compilation.
            path.parent.mkdir(exist_ok=True)
            partial = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
            partial.write_bytes(hashlib.sha256(payload).digest() + payload)
            partial.replace(path)


class _StoredLibrary(JITCodeLibrary):
    """Machine code from the cache. Its bitcode is slow to parse, and waits until a new kernel calls it."""

    def __init__(self, codegen: Any, name: str, machine_code: bytes, bitcode: bytes) -> None:
        super().__init__(codegen, name)
        self._bitcode = bitcode
        self.enable_object_caching()
        self._set_compiled_object(machine_code)
        self._finalize_final_module()

    def get_pointer_to_function(self, name: str) -> int:
        return self.codegen._engine.get_function_address(name)

    def _get_module_for_linking(self) -> Any:
        if self._bitcode:
            self._shared_module, self._bitcode = binding.parse_bitcode(self._bitcode), b""
        return super()._get_module_for_linking()


@cache
def _link_allocator() -> None:
    """Stored code holds all of Numba's runtime but these C functions, so the rest need not be compiled."""
    for name, address in _nrt_python.c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
