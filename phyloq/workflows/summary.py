"""Results as text for an 80-column terminal."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

Entry = Mapping[str, Any]

WIDTH = 80
LONGEST_VECTOR = 12
"""Of a longer vector, only the largest elements are shown."""
LARGEST_SHOWN = 8
MOST_JOBS = 20


def format_bytes(size: int) -> str:
    return f"{size / 2**30:,.1f} GB" if size >= 2**30 else f"{size / 2**20:.0f} MB"


def describe_data(sizes: Entry) -> str:
    sites = f", {sizes['num_sites']:,} {sizes['alphabet']} sites" if "num_sites" in sizes else ""
    trees = f", {sizes['num_trees']:,} trees" if "num_trees" in sizes else ""
    return f"{sizes['num_tips']:,} tips{sites}{trees}"


def wrap(text: str, first: str = "") -> list[str]:
    indent = " " * len(first)
    return textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False)


def labelled(rows: Mapping[str, str]) -> list[str]:
    return [line for name, text in rows.items() for line in wrap(text, f"{name:<15} ")]


def format_summary(result: Mapping[str, Any], prefix: str | None) -> str:
    blocks = [
        labelled(_headline(result)),
        *_parameter_blocks(result["parameters"]),
        [line for name, test in result["tests"].items() for line in _test_lines(name, test)],
        [line for note in result["notes"] for line in wrap(note, "* ")],
        [] if prefix is None else wrap(f"Wrote {prefix}.{{{_list_files(result['files'])}}}"),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _list_files(suffixes: Sequence[str]) -> str:
    return ", ".join(dict.fromkeys(re.sub(r"^trace\d+", "trace*", suffix) for suffix in suffixes))


def _headline(result: Mapping[str, Any]) -> dict[str, str]:
    rows, is_ml = {"Data": describe_data(result["data"])}, result["method"] == "ml"
    rows |= {"QT" if name == "qt" else name.capitalize(): text for name, text in result["model"].items()}
    state = "converged" if result["converged"] else "NOT CONVERGED"
    rows["Method"] = f"{'maximum likelihood' if is_ml else 'MCMC'}, {state}"
    if is_ml and not result["num_parameters"]:
        rows["Method"] = "likelihood at the given values"
    if result["log_likelihood"] is not None:
        error = result.get("log_likelihood_standard_error")
        remark = f" (s.e. {error:.2g})" if error else "" if is_ml else " at the estimates written"
        rows["Log-likelihood"] = f"{result['log_likelihood']:.4f}{remark}"
    if result["aic"] is not None and result["num_parameters"]:
        rows["Parameters"] = (
            f"{result['num_parameters']:,} (AIC {result['aic']:.2f}, BIC {result['bic']:.2f})"
        )
    if kinds := result.get("support", {}).get("kinds"):
        rows["Node labels"] = f"{' / '.join(kinds)} support"
    return rows


def _number(value: float | None, name: str = "") -> str:
    if value is None:
        return "?"
    return f"{value:.2f}" if "date" in name and 100 <= abs(value) < 1e6 else f"{value:.5g}"


def _parameter_blocks(parameters: Mapping[str, Entry]) -> list[list[str]]:
    """One table, followed by the small matrices that have only estimates to show."""
    keys = {key for entry in parameters.values() for key in entry}
    is_sampled, has_interval = "ess" in keys, "lower" in keys
    heading = ["Parameter", "Median" if is_sampled else "Estimate"]
    heading += ["95% HPD" if is_sampled else "95% interval"] * has_interval
    rows, grids = [heading + ["ESS", "R-hat"] * is_sampled + [""]], []
    vectors: dict[str, dict[str, Entry]] = {}
    for name, entry in parameters.items():
        vectors.setdefault(name.partition("[")[0], {})[name] = entry
    for vector, entries in vectors.items():
        cells = {name: _cells(name, entry, has_interval, is_sampled) for name, entry in entries.items()}
        if len(cells) > 3 and len(set(cells.values())) == 1:
            rows.append([f"{vector}[all {len(cells):,}]", *cells.popitem()[1]])
        elif grid := _grid(vector, entries):
            grids.append(grid)
        elif len(cells) <= LONGEST_VECTOR:
            rows += [[name, *row] for name, row in cells.items()]
        elif all(entry.get("fixed") for entry in entries.values()):
            rows.append([f"{vector}[all {len(cells):,}]", *[""] * (len(rows[0]) - 2), "fixed"])
        else:
            largest = _largest(entries)
            rows += [[name, *cells[name]] for name in largest]
            rows.append([f"  and {len(cells) - len(largest):,} more"] + [""] * (len(rows[0]) - 1))
    return [_table(rows) if rows[1:] else [], *grids]


def _largest(entries: Mapping[str, Entry]) -> list[str]:
    """Without the mirror images that a symmetric matrix has."""
    names: list[str] = []
    for name in sorted(entries, key=lambda name: -abs(entries[name]["estimate"] or 0)):
        mirror = re.sub(r"\[([^,]*),([^,]*)\]$", r"[\2,\1]", name)
        if mirror not in names or entries[mirror]["estimate"] != entries[name]["estimate"]:
            names.append(name)
        if len(names) == LARGEST_SHOWN:
            break
    return names


def _cells(name: str, entry: Entry, has_interval: bool, is_sampled: bool) -> tuple[str, ...]:
    cells = ["~0" if "at_bound" in entry and "->" in name else _number(entry["estimate"], name)]
    varies = "lower" in entry and (entry["lower"] is None or entry["lower"] != entry["upper"])
    if has_interval:
        ends = [_number(entry[end], name) for end in ("lower", "upper") if varies]
        cells.append("not identified" if ends == ["?", "?"] else " to ".join(ends))
    for key, digits in (("ess", 0), ("r_hat", 3)) if is_sampled else ():
        cells.append(f"{entry[key]:.{digits}f}" if varies and entry.get(key) is not None else "")
    return (*cells, "fixed" if entry.get("fixed") else "at bound" if entry.get("at_bound") else "")


def _grid(vector: str, entries: Mapping[str, Entry]) -> list[str]:
    """Elements named [row,column] or [from->to] as a matrix, if they are that and it fits."""
    pairs = [tuple(re.split("->|,", name[len(vector) + 1 : -1])) for name in entries]
    if len(pairs) < 4 or {len(pair) for pair in pairs} != {2}:
        return []
    are_rates = "->" in next(iter(entries))
    if any("lower" in entry or ("at_bound" in entry and not are_rates) for entry in entries.values()):
        return []
    texts = {
        pair: "~0" if "at_bound" in entry else f"{entry['estimate']:.4g}"
        for pair, entry in zip(pairs, entries.values(), strict=True)
        if entry["estimate"] is not None
    }
    sources = list(dict.fromkeys(pair[0] for pair in pairs))
    targets = list(dict.fromkeys(pair[1] for pair in pairs))
    targets = sources if set(targets) == set(sources) else targets
    rows = [["", *targets], *([a, *(texts.get((a, b), ".") for b in targets)] for a in sources)]
    if sum(max(map(len, column)) + 2 for column in zip(*rows, strict=True)) > WIDTH:
        return []
    remarks = ["from row to column"] * are_rates + ["~0 is at its bound"] * ("~0" in texts.values())
    remarks += ["fixed"] * all(entry.get("fixed") for entry in entries.values())
    return [", ".join([vector, *remarks]), *_table(rows)]


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column is set left, and a name, or a vector's, that is too long has a line to itself."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    room = min(widths[0], WIDTH - sum(width + 2 for width in widths[1:] if width))
    lines, heading = [], ""
    for first, *others in rows:
        vector, bracket, element = first.partition("[")
        if (len(first) > room or vector == heading) and bracket and len(element) + 3 <= room:
            lines += wrap(vector) if vector != heading else []
            heading, first = vector, f"  [{element}"
        if len(first) > room:
            lines += wrap(first)
            first = ""
        cells = (cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True) if width)
        lines.append("  ".join([first.ljust(room), *cells]).rstrip())
    return lines


def _test_lines(name: str, test: Mapping[str, Any]) -> list[str]:
    p_value = "-" if test["p_value"] is None else f"{test['p_value']:.3g}"
    return wrap(f"Test {name}: statistic {_number(test['statistic'])}, p = {p_value}")


def format_batch(rows: Sequence[Mapping[str, Any]], folder: str | None) -> str:
    """The first jobs, and the first failures."""
    done = [row for row in rows if row["status"] != "failed"]
    failed = [row for row in rows if row["status"] == "failed"]
    unconverged = sum(row["status"] == "unconverged" for row in rows)
    counts = f"{len(done):,} of {len(rows):,} fits finished"
    counts += f", {unconverged:,} unconverged" if unconverged else ""
    tests = [key for key in (done[0] if done else ()) if key.endswith(("p_value", "q_value"))][:2]
    table = [["Name", "Model", "Log-likelihood", *(key.rpartition(".")[2] for key in tests)]]
    for row in done[:MOST_JOBS]:
        model = row["model"] if len(row["model"]) <= 28 else row["model"][:25] + "..."
        likelihood = "-" if row["log_likelihood"] is None else f"{row['log_likelihood']:.4f}"
        table.append([row["name"], model, likelihood, *(_number(row.get(key)) for key in tests)])
    blocks = [
        [counts + "."],
        _table(table) + [f"  and {len(done) - MOST_JOBS:,} more"] * (len(done) > MOST_JOBS) if done else [],
        [line for row in failed[:MOST_JOBS] for line in wrap(f"{row['name']} failed: {row['error']}", "* ")],
        wrap(f"Wrote {folder}/{{summary.tsv, trees.nwk}}, and each fit's files there.") if folder else [],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)
