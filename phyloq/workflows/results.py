"""A finished fit, as files and as the value that `phyloq.fit` returns."""

import math
from typing import Any

import msgspec

from phyloq.core.findings import Findings, Table
from phyloq.io.newick import format_newick
from phyloq.io.nexus import format_nexus
from phyloq.io.tables import table_lines
from phyloq.spec.yaml_writer import format_spec, merge_sections
from phyloq.workflows.job import Fit, Job
from phyloq.workflows.logs import log
from phyloq.workflows.outputs import FORMAT, Outputs, to_json
from phyloq.workflows.summary import format_summary

SUFFIXES = ("json", "nwk", "model.yaml", "log")
"""The files that every fit writes."""


class Result(dict[str, Any]):
    """The content of PREFIX.json. Its keys can also be read as attributes."""

    tree: str = ""
    """In Newick."""
    prefix: str | None = None
    findings: Findings | None = None
    """The tables, other files and tree annotations, if there was no prefix to write them to."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def summary(self) -> str:
        return format_summary(self, self.prefix)


def finished_result(document: dict[str, Any], outputs: Outputs) -> Result:
    result = Result(document)
    result.tree, result.prefix = outputs.path("nwk").read_text(encoding="utf-8").strip(), str(outputs.prefix)
    return result


def write_result(
    job: Job, fit: Fit, findings: Findings, provenance: dict[str, Any], outputs: Outputs | None
) -> Result:
    result = Result(msgspec.json.decode(to_json(_document(job, fit, findings, provenance))))
    result.tree = format_newick(fit.tree)
    if outputs is None:
        findings.tables = {key: Table(t.columns, list(t.rows)) for key, t in findings.tables.items()}
        findings.files = {key: list(pieces) for key, pieces in findings.files.items()}
        result.findings = findings
        return result
    result.prefix = str(outputs.prefix)
    outputs.write("nwk", [result.tree, "\n"])
    parts = {part.section: part.spec(fit.values) for part in fit.model.parts}
    sections = merge_sections(parts, fit.tree, job.depends_on_root)
    outputs.write("model.yaml", [format_spec(sections, outputs.prefix.parent)])
    for key, table in findings.tables.items():
        outputs.write(f"{key}.tsv", table_lines(table))
    for key, pieces in findings.files.items():
        outputs.write(key, pieces)
    if findings.annotations:
        outputs.write("nex", [format_nexus(fit.tree, findings.annotations)])
    log.info("Summary\n%s", format_summary(result, None), extra={"file_only": True})
    outputs.finish(result)
    return result


def _document(job: Job, fit: Fit, findings: Findings, provenance: dict[str, Any]) -> dict[str, Any]:
    model = fit.model
    document: dict[str, Any] = {
        "format": FORMAT,
        "method": job.method,
        "converged": bool(fit.converged),
        "log_likelihood": fit.log_likelihood,
        "num_parameters": model.num_estimated,
        "aic": None,
        "bic": None,
    }
    if job.method == "ml":
        num_observations = sum(component.num_observations for component in model.components)
        document["aic"] = 2 * model.num_estimated - 2 * fit.log_likelihood
        document["bic"] = math.log(max(num_observations, 1)) * model.num_estimated - 2 * fit.log_likelihood
        branches = model.provider.branches(fit.values)
        errors = [part.standard_error(fit.values, part.lengths(branches)) for part in model.components]
        if any(errors):
            document["log_likelihood_standard_error"] = math.hypot(*errors)
    document |= {"model": job.models, "data": job.sizes}
    document |= {"parameters": fit.parameters, "tests": findings.tests, **findings.results}
    return document | {"notes": list(dict.fromkeys(findings.notes)), "provenance": provenance}
