"""Continuous traits: the structured kernels against dense SciPy, whole gradients, and the Anolis fits."""

from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve, expm, expm_frechet, solve_continuous_lyapunov

import phyloq
from benchmarks.harness import DATA, Measured, best_time, fit, header, part, row, simulate, write_spec
from phyloq.core.arrays import Floats
from phyloq.kernels.continuous.blocks import (
    block_transition,
    expand_blocks,
    exponentiate_blocks,
    reverse_exponential,
    solve_lyapunov,
)
from phyloq.kernels.continuous.contrasts import ascend
from phyloq.kernels.continuous.gaussian import allocate
from phyloq.kernels.continuous.lanes import LANES, broadcast, corner, fill, take, view
from phyloq.kernels.continuous.rotations import stable_blocks
from phyloq.kernels.jit import kernel

ANOLIS = DATA / "anolis"
BATCHES = 32
EXPONENTIAL, ADJOINT, MESSAGE = range(3)


@kernel
def _on_branches(task: int, drift: Floats, covariance: Floats, times: Floats, workspace: Floats) -> None:
    """One task for each time. The adjoint includes its exponential, as SciPy's does."""
    size, terms = len(drift), expand_blocks(drift)
    negated, free = take(view(workspace, 0, 0, 0), size, size)
    branch, free = take(free, 2 * size + 2, size)
    message, free = take(free, 2 * size + 1, size)
    broadcast(negated, -covariance)
    for batch in range(len(times) // LANES):
        time = view(times, batch * LANES, 0, 0)[0, 0]
        if task == MESSAGE:
            broadcast(message, covariance)
            broadcast(corner(message, size, 0), covariance)
            fill(corner(message, 2 * size, 0), 1.0, 1, size)
            block_transition(branch, corner(branch, size, 0), time, drift, terms, negated, free)
            ascend(message, branch, size, min(size, 2), free)
        else:
            exponentiate_blocks(branch, time, drift, terms, free)
        if task == ADJOINT:
            reverse_exponential(message, negated, branch, time, drift, free)


def _dense_message(drift: Floats, covariance: Floats, time: float) -> object:
    """A precision and a shift taken up one branch, with the stationary covariance already known."""
    move = expm(time * drift)
    factor = cho_factor(2 * covariance - move @ covariance @ move.T, check_finite=False)
    weighted = cho_solve(factor, move, check_finite=False)
    return move.T @ weighted, covariance[0] @ weighted


def _kernel_row(size: int, rng: np.random.Generator) -> None:
    pairs, times = size // 2, rng.exponential(0.2, BATCHES * LANES)
    blocks = stable_blocks(
        rng.uniform(0.5, 3, pairs), rng.uniform(-0.7, 0.7, pairs), rng.normal(0, 2, pairs), 1.0
    )
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
    drift, noise, workspace = basis @ blocks @ basis.T, np.eye(size) + 0.3, allocate(size, 0)[0]
    own, covariance = (
        solve_lyapunov(blocks, basis.T @ noise @ basis),
        solve_continuous_lyapunov(drift, -noise),
    )
    np.testing.assert_allclose(basis @ own @ basis.T, covariance, atol=1e-9)

    def ours(task: int) -> float:
        return best_time(lambda: _on_branches(task, blocks, own, times, workspace), 5) / len(times)

    few = times[:LANES]
    timings = [
        (ours(EXPONENTIAL), best_time(lambda: [expm(time * drift) for time in few], 5) / LANES),
        (ours(ADJOINT), best_time(lambda: [expm_frechet(time * drift.T, noise) for time in few], 5) / LANES),
        (
            best_time(lambda: solve_lyapunov(blocks, noise)),
            best_time(lambda: solve_continuous_lyapunov(drift, noise)),
        ),
        (
            ours(MESSAGE),
            best_time(lambda: [_dense_message(drift, covariance, time) for time in few], 5) / LANES,
        ),
    ]
    row(size, *(f"{1e6 * mine:.3g} / {1e6 * theirs:.3g}" for mine, theirs in timings))


@part()
def kernels() -> None:
    header("K", *(f"{name}, µs: ours / SciPy" for name in ("Exponential", "Adjoint", "Lyapunov", "Message")))
    for size in 2, 4, 8, 16, 32, 64:
        _kernel_row(size, np.random.default_rng(size))


def _simulate(num_tips: int, size: int) -> list[str]:
    """Write drawn.traits.tsv and drawn.true.nwk, and give the columns."""
    rng, columns = np.random.default_rng(size), [f"x{index}" for index in range(size)]
    turn, root = rng.normal(size=(2, size, size))
    section = {
        "columns": columns,
        "model": "OU",
        "optimum": 0,
        "diffusion": (root @ root.T + np.eye(size)).tolist(),
    }
    section["drift"] = (turn - turn.T - np.diag(rng.uniform(1, 4, size))).tolist()
    simulate(write_spec({"continuous": section}, "true.json"), "drawn", "--taxa", num_tips, "--height", 1)
    return columns


@part()
def gradients() -> None:
    header("Tips", "K", *(f"{name}, ms" for name in ("BM", "Orthogonal OU", "General OU")))
    for num_tips, size in (100, 6), (1000, 2), (1000, 6), (1000, 16), (10_000, 6):
        columns, times = _simulate(num_tips, size), []
        for section in {"model": "BM"}, {"model": "OU", "drift_form": "orthogonal"}, {"model": "OU"}:
            spec = {"continuous": {"columns": columns, **section}}
            objective = phyloq.objective(traits="drawn.traits.tsv", tree="drawn.true.nwk", model=spec)
            x = objective.start + 0.1 * np.random.default_rng(0).normal(size=len(objective.start))
            times.append(1e3 * best_time(partial(objective.value_and_gradient, x), 10))
        row(num_tips, size, *times)


@part(DATA)
def anolis() -> None:
    header("Fit", "Log-likelihood", "CPU s", "Wall s", "MB")
    inputs = "--traits", ANOLIS / "traits.csv", "-t", ANOLIS / "tree.nwk"
    columns = ["SVL", "HL", "HLL", "FLL", "LAM", "TL"]
    section = {"columns": columns, "standardize": True, "model": "OU", "drift_form": "orthogonal"}
    spec = write_spec({"continuous": section | {"root": "conjugate"}, "method": "mcmc"})

    def report(name: str, run: Measured) -> None:
        row(name, f"{run.result['log_likelihood']:.5f}", run.cpu, run.wall, run.megabytes)

    for model, seed in ("BM", 1), *(("OU", seed) for seed in range(1, 11)):
        report(f"{model}, seed {seed}", fit(*inputs, "--columns", ",".join(columns), "-m", model, seed=seed))
    report("Orthogonal OU by MCMC, two cores", fit(*inputs, "-m", spec, threads=2))


@part()
def large() -> None:
    header("100,000 tips, K = 6", "Log-likelihood", "CPU s", "MB")
    inputs = (
        "--traits",
        "drawn.traits.tsv",
        "-t",
        "drawn.true.nwk",
        "--columns",
        ",".join(_simulate(100_000, 6)),
    )
    for name, model in ("True values", "true.json"), ("BM", "BM"), ("General OU", "OU"):
        run = fit(*inputs[: 4 if name == "True values" else 6], "-m", model)
        row(name, f"{run.result['log_likelihood']:.2f}", run.cpu, run.megabytes)
