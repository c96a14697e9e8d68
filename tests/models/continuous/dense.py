"""The continuous model by its definition, as one Gaussian over every node; and builders of the real one."""

import numpy as np
from scipy.linalg import expm, solve_continuous_lyapunov

from phyloq.core.options import SimulateOptions
from phyloq.io.tables import Traits
from phyloq.models.branches import FixedBranches
from phyloq.models.model import Model
from phyloq.spec.model_spec import read_spec
from phyloq.spec.section import Inputs


def build(tree, values=None, others=None, size=None, **section):
    """The model for a section of a spec, with columns x0, x1, ... Without values it is for simulating."""
    columns = [f"x{index}" for index in range(size or values.shape[1])]
    if values is None:
        inputs = Inputs(tree.names, [tree], simulation=SimulateOptions())
    else:
        table = dict(zip(columns, values.T.tolist(), strict=True)) | (others or {})
        inputs = Inputs(tree.names, [tree], traits=Traits.from_columns(tree.names, table))
    plan = read_spec({"continuous": {"columns": columns, **section}}).plan(inputs)["continuous"]
    return Model(FixedBranches(tree), [plan.build(tree)])


def simulate(tree, seed=0, **section):
    model = build(tree, size=len(section["diffusion"]), **section)
    drawn = model.components[0].simulate(model.values, tree.lengths, np.random.default_rng(seed), False)
    return np.array([drawn.traits[column] for column in model.components[0].design.columns]).T


def transition(drift, diffusion, time):
    """By Van Loan's block exponential, over steps short enough for it to be accurate."""
    size, steps = len(drift), int(np.abs(drift).sum() * time) + 1
    both = expm(np.block([[-drift, diffusion], [0 * drift, drift.T]]) * time / steps)
    step, move, variance = both[size:, size:].T, np.eye(size), 0 * drift
    for _ in range(steps):
        move, variance = step @ move, step @ variance @ step.T + step @ both[:size, size:]
    return move, variance


def joint(component, values, lengths, root_variance=None):
    """The mean and covariance of all nodes' values, and the tips' error variances."""
    design, tree, size = component.design, component.tree, component.size
    drift, diffusion = component.drift_matrix(values), values["continuous.diffusion"].reshape(size, size)
    optima = values.get("continuous.optimum", np.zeros(size)).reshape(-1, size)
    painting = component.painting or [[(0, 1.0)]] * tree.num_nodes
    mean, covariance = np.zeros((tree.num_nodes, size)), np.zeros((tree.num_nodes, size) * 2)
    mean[-1] = values.get("continuous.root", optima[painting[-1][0][0]])
    if design.root == "stationary":
        covariance[-1, :, -1] = solve_continuous_lyapunov(drift, -diffusion)
    elif design.root == "conjugate" or root_variance:
        covariance[-1, :, -1] = root_variance * np.eye(size) if root_variance else diffusion
    for node in range(tree.root - 1, -1, -1):
        parent = tree.parent[node]
        mean[node], across, own = mean[parent], covariance[parent].copy(), covariance[parent, :, parent]
        for regime, share in painting[node]:
            move, variance = transition(drift, diffusion, share * lengths[node])
            mean[node] = optima[regime] + move @ (mean[node] - optima[regime])
            across, own = np.tensordot(move, across, 1), move @ own @ move.T + variance
        covariance[node], covariance[:, :, node] = across, across.transpose(1, 2, 0)
        covariance[node, :, node] = own
    errors = np.zeros(design.values.shape) + values.get("continuous.measurement_error", 0) ** 2
    errors += 0 if design.standard_errors is None else design.standard_errors**2
    return mean.ravel(), covariance.reshape(mean.size, -1), errors.ravel()


def _observed(component, *joint):
    mean, covariance, errors = joint
    data = component.design.values.ravel()
    seen = np.flatnonzero(~np.isnan(data))
    return seen, data[seen] - mean[seen], covariance[np.ix_(seen, seen)] + np.diag(errors[seen])


def log_likelihood(component, values, lengths):
    seen, residual, covariance = _observed(component, *joint(component, values, lengths))
    total = residual @ np.linalg.solve(covariance, residual) + np.linalg.slogdet(2 * np.pi * covariance)[1]
    if component.design.root == "integrated":
        loading = np.eye(component.size)[seen % component.size]
        weighted = np.linalg.solve(covariance, loading)
        information, score = loading.T @ weighted, residual @ weighted
        total += np.linalg.slogdet(information / (2 * np.pi))[1] - score @ np.linalg.solve(information, score)
    return -0.5 * total


def conditional(component, values, lengths, root_variance=None):
    """Each node's mean and variances given the data."""
    mean, covariance, errors = joint(component, values, lengths, root_variance)
    seen, residual, inner = _observed(component, mean, covariance, errors)
    gain = np.linalg.solve(inner, covariance[seen]).T
    variances = (covariance - gain @ covariance[seen]).diagonal()
    return (mean + gain @ residual).reshape(-1, component.size), variances.reshape(-1, component.size)
