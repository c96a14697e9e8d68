"""Write the reference pages from the code: python docs/generate.py"""

import inspect
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click
from msgspec import inspect as types

from phyloq.cli.commands import phyloq
from phyloq.spec import calibrations, clock, priors
from phyloq.spec.convert import describe
from phyloq.spec.model_spec import SECTIONS, McmcSpec, TreeSpec, section_class

NOTICE = "<!-- Written by docs/generate.py. Change the code or that file, then run it. -->"

COMMANDS_END = """\
## Running a command again

| The new command | What happens |
|---|---|
| is the same | An interrupted run resumes with its recorded seed, and a finished one is printed. |
| has other threads, MCMC limits or requested outputs | The run continues. Earlier outputs are kept. |
| differs in anything else | It is refused, naming the difference. Only content and meaning count. |
| has `--redo` | The old files move to `PREFIX.old/`, and the run starts again. |

No command overwrites its inputs or a file that it did not write, and one prefix takes one run at a time.

## Exit status

| Status | Meaning |
|---|---|
| 0 | Done |
| 1 | A bug, or a worker process was killed |
| 2 | Bad input or usage |
| 3 | Not converged; the results are written. It is 0 under `--allow-unconverged`. |
| 4 | Some jobs of a batch failed |
| 128 + N | Stopped by signal N: 130 for Ctrl-C, 141 for a closed pipe, 143 for SIGTERM |
"""

SPEC_START = """\
A spec is a YAML file, named `*.yaml` or `*.yml`, with one section for each kind of data. Several sections
make one joint model on one tree. Paths are relative to the spec, and `configs/` has commented examples.

```yaml
sequence:
  model: HKY+G4
  frequencies: {A: 0.3, C: 0.2, G: 0.2, T: 0.3}
  gamma_shape: {start: 0.5, prior: {distribution: gamma, shape: 1, rate: 2}}
clock: {model: strict, dates: date}
method: mcmc
mcmc: {max_time: 12h}
```

`method` is `ml` or `mcmc`. The default is `ml` if the model has an ML form, and `--method` overrides it.

## Parameters

| Written as | Means |
|---|---|
| left out | Estimated, from a default start and under a default prior |
| a number, list, matrix or table of numbers | Fixed, or under `--free` a start |
| `{start: ..., prior: ...}`, either key optional | Estimated as stated |

A vector is a list, or a table keyed by label; one number stands for all its elements. A matrix has the source
state or the affected trait as its row. With nothing left to estimate, `fit` evaluates the likelihood.
`simulate` needs a value or a start for each parameter, unless it is given `--defaults`.
"""


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (headings, *rows)]
    return "\n".join(f"| {line} |" for line in (lines[0], " | ".join("---" for _ in headings), *lines[1:]))


def commands_page() -> str:
    blocks = ["# Commands", NOTICE]
    for name, command in phyloq.commands.items():
        context = click.Context(command, info_name=name)
        usage = " ".join(command.collect_usage_pieces(context))
        blocks += [
            f"## phyloq {name}",
            f"```text\nphyloq {name} {usage}\n```",
            inspect.cleandoc(command.help),
        ]
        options = [param for param in command.params if isinstance(param, click.Option)]
        if records := list(filter(None, (param.get_help_record(context) for param in options))):
            blocks.append(table(["Option", "Meaning"], ((f"`{option}`", text) for option, text in records)))
    return "\n\n".join([*blocks, COMMANDS_END])


def section(name: str, struct: Any) -> list[str]:
    rows = []
    for field in types.type_info(struct).fields:
        meaning, takes = field.type.extra_json_schema["description"], describe(field.type)
        if field.default is not None and not field.required:
            meaning += (
                f" Default: `{str(field.default).lower() if field.default in (0, 1) else field.default}`."
            )
        rows.append([f"`{field.encode_name}`", "" if takes == "a value" else takes, meaning])
    about = [inspect.cleandoc(struct.__doc__)] if struct.__doc__ else []
    return [f"## `{name}`", *about, table(["Key", "Takes", "Meaning"], rows)]


def spec_page() -> str:
    structs = {name: section_class(name) for name in SECTIONS}
    structs |= {"clock.calibrations": calibrations.CalibrationSpec, "tree": TreeSpec}
    structs |= {"tree.prior": clock.TreePriorSpec, "mcmc": McmcSpec}
    blocks = ["# The model spec", NOTICE, SPEC_START.strip()]
    blocks += [block for name, struct in structs.items() for block in section(name, struct)]
    rows = ((f"`{name}`", ", ".join(f"`{key}`" for key in keys)) for name, keys in priors.ARGUMENTS.items())
    blocks += ["## Priors", "A prior is `{distribution: NAME, ...}` with the arguments below."]
    return "\n\n".join([*blocks, table(["Distribution", "Arguments"], rows)]) + "\n"


PAGES = {"commands.md": commands_page, "spec.md": spec_page}

if __name__ == "__main__":
    for page_name, page in PAGES.items():
        Path(__file__).with_name(page_name).write_text(page(), encoding="utf-8")
