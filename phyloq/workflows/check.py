"""`phyloq fit --check`: validate every input and estimate memory, without computing or writing."""

from dataclasses import replace

from phyloq.core.errors import InputError
from phyloq.workflows.allotment import allotted_memory
from phyloq.workflows.batch import list_tasks
from phyloq.workflows.loading import Shared, load_job
from phyloq.workflows.results import Result
from phyloq.workflows.run import Run
from phyloq.workflows.summary import describe_data, format_bytes, labelled, wrap


class Check(Result):
    """What the largest job is, the memory that the run needs in bytes, and the jobs that would fail."""

    def summary(self) -> str:
        rows = (
            {"Fits": f"{self.num_jobs:,}, of which the largest is {self.name}"} if self.num_jobs > 1 else {}
        )
        rows |= {"Data": self.data, "Model": "; ".join(self.model.values()), "Method": self.method}
        needed, available = format_bytes(self.memory_bytes), format_bytes(self.available_bytes)
        rows["Memory"] = (
            f"about {needed} on {self.threads} thread{'s' * (self.threads > 1)}, of {available} here"
        )
        notes = [*self.notes, *(f"{name} would fail: {error}" for name, error in self.errors.items())]
        lines = [*labelled(rows), *(line for note in notes for line in wrap(note, "* "))]
        return "\n".join([*lines, "Some inputs are not valid." if self.errors else "The inputs are valid."])


def check(run: Run, shared: Shared) -> Check:
    tasks, errors = list_tasks(run.options, shared), {}
    largest = Check(memory_bytes=0)
    for task in tasks:
        try:
            job = load_job(replace(run.options, alignment=task.alignment), shared, task.spec)[0]
        except InputError as error:
            errors[task.name] = str(error)
            continue
        num_tasks = job.spec.mcmc.chains if job.method == "mcmc" else run.threads if job.infer_topology else 1
        copies = min(run.threads, len(tasks) if len(tasks) > 1 else num_tasks)
        needed = job.memory(run.threads // copies) * (copies + (copies > 1))
        if needed > largest.memory_bytes:
            largest.update(name=task.name, data=describe_data(job.sizes), model=job.models, method=job.method)
            largest.update(memory_bytes=needed, notes=job.findings.notes)
    if len(errors) == len(tasks):
        raise InputError(errors[tasks[0].name])
    largest.update(num_jobs=len(tasks), threads=run.threads, available_bytes=allotted_memory(), errors=errors)
    return largest
