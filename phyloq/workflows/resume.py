"""What makes two commands the same run, and what each may do with the other's files."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from phyloq.core.errors import InputError
from phyloq.core.options import Options, flag
from phyloq.core.version import __version__
from phyloq.io.text import stem
from phyloq.spec.model_spec import ModelSpec
from phyloq.workflows.logs import log, logging_to
from phyloq.workflows.outputs import Outputs

Kind = TypeVar("Kind", bound=Options)

LIMITS = ("target_ess", "draws", "max_time")
_BOOTSTRAPS = ("bootstrap", "standard_bootstrap")
"""One replaces the other."""


@dataclass(frozen=True, eq=False)
class Request(Generic[Kind]):
    options: Kind
    spec: ModelSpec
    digests: Mapping[str, str]
    """The SHA-256 of each file that was read, by path."""
    command: Sequence[str] = ()

    def inputs(self) -> dict[str, str]:
        """The digests by role, so that a file may be moved or compressed between runs."""
        roles: dict[str, str] = {}
        remaining = {Path(path): digest for path, digest in self.digests.items()}
        for role in ("alignment", "traits", "tree", "model", "partitions"):
            paths = getattr(self.options, role, ())
            paths = [paths] if isinstance(paths, str) else paths if isinstance(paths, tuple) else []
            for number, path in enumerate(paths, 1):
                if Path(path) in remaining:
                    roles[role if number == 1 else f"{role}{number}"] = remaining.pop(Path(path))
        for path, digest in remaining.items():
            name = path.name
            while name in roles:
                name += "'"
            roles[name] = digest
        return roles

    def _settings(self, affects: str) -> dict[str, Any]:
        return {
            name: getattr(self.options, name)
            for name, declared in self.options.declared().items()
            if declared.affects == affects and declared.kind not in ("path", "paths")
        }

    def provenance(self, seed: int) -> dict[str, Any]:
        inputs, mcmc = self.inputs(), msgspec.structs.asdict(self.spec.mcmc)
        identity = {flag(name): value for name, value in self._settings("fit").items() if value}
        identity |= {f"the {role} file": digest for role, digest in inputs.items() if role != "model"}
        identity |= {
            f"the model's {key}": hashlib.sha256(msgspec.json.encode(meaning, order="sorted")).hexdigest()
            for key, meaning in self.spec.meaning().items()
        }
        identity |= {f"mcmc.{key}": value for key, value in mcmc.items() if key not in LIMITS}
        if getattr(self.options, "concatenate", False):
            identity["the partitions' names"] = [stem(path) for path in self.options.alignment]  # type: ignore[attr-defined]
        if getattr(self.options, "replicates", None):  # Their number may change, but not the files' names.
            identity[flag("replicates")] = True
        return msgspec.json.decode(
            msgspec.json.encode(
                {
                    "version": __version__,
                    "command": [os.fsencode(word).decode(errors="replace") for word in self.command],
                    "seed": seed,
                    "inputs": inputs,
                    "identity": identity,
                    "outputs": {name: value for name, value in self._settings("outputs").items() if value},
                    "limits": {key: mcmc[key] for key in LIMITS if mcmc[key] is not None},
                }
            )
        )


@dataclass(frozen=True, eq=False)
class Opened(Generic[Kind]):
    options: Kind
    """With the seed set, and with the outputs that earlier invocations asked for."""
    provenance: dict[str, Any]
    finished: dict[str, Any] | None = None
    """The result, if this very request has been completed."""

    @property
    def seed(self) -> int:
        return self.provenance["seed"]


@contextmanager
def opened(
    request: Request[Kind], outputs: Outputs | None, suffixes: Sequence[str], rerun: bool = False
) -> Iterator[Opened[Kind]]:
    """Hold the prefix while a run starts, resumes or is found finished. It is sure to write `suffixes`."""
    options = request.options
    seed = int.from_bytes(os.urandom(4)) >> 1 if options.seed is None else options.seed
    if outputs is None:
        yield Opened(replace(options, seed=seed), request.provenance(seed))
        return
    with ExitStack() as stack:
        stack.enter_context(outputs.locked())
        if options.redo:
            outputs.set_aside(outputs.path("old"), suffixes)
        earlier = outputs.provenance()
        if earlier is not None:
            seed = earlier["seed"] if options.seed is None else seed
            _refuse_changes(earlier, request.provenance(seed), outputs)
            kept = {name: x for name, x in earlier["outputs"].items() if not getattr(options, name)}
            if any(getattr(options, name, 0) for name in _BOOTSTRAPS):
                kept = {name: x for name, x in kept.items() if name not in _BOOTSTRAPS}
            options = replace(options, **kept)
        options = replace(options, seed=seed)
        provenance = replace(request, options=options).provenance(seed)
        result = outputs.result()
        if result is not None and not rerun and _is_finished(result, outputs, earlier, provenance):
            log.info("This run has finished: see %s. Give --redo to run it again.", outputs.prefix)
            yield Opened(options, provenance, result)
            return
        outputs.begin(provenance, suffixes)
        try:
            if "log" in suffixes:
                stack.enter_context(logging_to(outputs.path("log")))
            if earlier is not None:
                log.info("Continuing the run in %s with its seed, %d.", outputs.prefix, seed)
            yield Opened(options, provenance)
        except InputError as error:
            log.error("%s", error, extra={"file_only": True})
            outputs.abandon()
            raise


def _refuse_changes(earlier: dict[str, Any], now: dict[str, Any], outputs: Outputs) -> None:
    before, after = (record["identity"] | {"--seed": record["seed"]} for record in (earlier, now))
    changed = [
        f"{name} (it was {_show(before.get(name))})" if name.startswith(("--", "mcmc.")) else name
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    if changed:
        raise InputError(
            f"{outputs.prefix} holds another run, which differs in {', '.join(changed)}. Choose another "
            "--prefix, or give --redo to start again and move the old files aside."
        )


def _show(value: Any) -> str:
    if value is None or value is True:
        return "given" if value else "not given"
    return ",".join(value) if isinstance(value, list) else str(value)


def _is_finished(result: dict[str, Any], outputs: Outputs, *requests: Any) -> bool:
    """A sampler that ran out of time is not finished, and nor is a run whose files have been deleted."""
    done = result["provenance"]
    return (
        all(done[key] == request[key] for request in requests for key in ("outputs", "limits"))
        and not (result.get("method") == "mcmc" and not result["converged"])
        and all(outputs.path(suffix).exists() for suffix in result["files"] if suffix != "log")
    )
