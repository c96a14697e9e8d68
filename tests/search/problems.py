import numpy as np

from phyloq.core.alignment import DNA, Alignment
from phyloq.search.problem import Problem
from tests.models.sequence.twin import random_alignment, sequence_plan

TRUE = "HKY{3}+F{0.3,0.2,0.2,0.3}+G4{0.7}"


def problem_for(section, tree, alignment):
    plan = sequence_plan(section, tree, alignment)
    return Problem(plan.sites, plan.partition_rates, tree.names)


def evolved(tree, num_sites, model=TRUE, seed=0):
    component = sequence_plan(model, tree, random_alignment(tree.names, num_sites, variable=True)).build(tree)
    values = {parameter.name: parameter.value for parameter in component.parameters}
    drawn = dict(component.simulate(values, tree.lengths, np.random.default_rng(seed), False).sequences)
    return Alignment(tree.names, np.array([DNA.code_of[list(drawn[name])] for name in tree.names]), DNA)


def write_fasta(path, alignment):
    path.write_text("".join(f">{name}\n{text.decode()}\n" for name, text in alignment.sequences()))
    return path
