"""Many phenotypes, or pairs of a site and a phenotype, pruned at once as the columns of an alignment."""

from typing import Any

import numpy as np

from phyloq.core.alignment import Alphabet
from phyloq.core.arrays import Bools, Floats
from phyloq.core.tree import Tree
from phyloq.models.qt.component import Joint
from phyloq.models.sequence.patterns import Patterns
from phyloq.models.sequence.pruner import Mixture, Pruner


class StateSets:
    """Any columns of sets of states, in the form that the pruning kernel takes."""

    def __init__(self, tree: Tree, sets: Bools, codes: Any) -> None:
        """Tip i allows the states sets[codes[i, column]]."""
        letters = [chr(0x100 + state) for state in range(sets.shape[1])]
        spelled = {
            str(code): "".join(np.compress(row, letters)) for code, row in enumerate(sets) if not row.all()
        }
        alphabet = Alphabet("sets", "".join(letters), ambiguities=spelled)
        code_of = {row.tobytes(): code for code, row in enumerate(alphabet.profiles.astype(bool))}
        recoded = np.array([code_of[row.tobytes()] for row in sets], np.uint8)[codes]
        self.patterns = Patterns.find(recoded, alphabet)
        self.pruner = Pruner(self.patterns, tree, 1)

    def log_likelihoods(self, root: Floats, differentiate: bool = False, threads: int = 1) -> Floats:
        """Of the distinct columns, for the matrices that `pruner.transitions` holds."""
        self.pruner.prune(Mixture(root, np.ones(1), np.zeros(len(root))), differentiate, threads)
        return self.pruner.pattern_log_likelihoods()


def paired(joint: Joint, trait_sets: Bools, trait_codes: Any) -> StateSets:
    """Columns [pattern, replicate], for phenotypes that allow trait_sets[trait_codes[tip, replicate]]."""
    patterns = joint.gene.sites.patterns
    present, gene_codes = np.unique(patterns.codes, return_inverse=True)
    gene_sets = patterns.alphabet.profiles[present].astype(bool)
    sets = (gene_sets[:, None, :, None] & trait_sets[None, :, None, :]).reshape(
        len(present) * len(trait_sets), -1
    )
    first = (gene_codes.reshape(patterns.codes.shape) * len(trait_sets)).astype(np.uint8)
    return StateSets(
        joint.tree, sets, (first[:, :, None] + trait_codes[:, None].astype(np.uint8)).reshape(len(first), -1)
    )
