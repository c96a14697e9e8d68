"""Alignment files in any format, and several joined into one."""

import re
from collections.abc import Mapping

import numpy as np

from phyloq.core.alignment import Alignment, Alphabet, Partition
from phyloq.core.errors import InputError
from phyloq.io.fasta import parse_fasta
from phyloq.io.names import pair_names, show
from phyloq.io.sequences import Sequences
from phyloq.io.text import PathLike, decode, label, read_bytes


def _read_sequences(path: PathLike) -> Sequences:
    data, source = read_bytes(path), label(path)
    if fasta := re.match(rb"(?:\s++|[;#](?!(?i:nexus))[^\r\n]*+)*+>", data):
        return parse_fasta(data, fasta.end() - 1, source)
    from phyloq.io import phylip

    if sequences := phylip.parse_regular(data, source):
        return sequences
    from phyloq.io import nexus, nexus_matrix

    text = decode(data, path)
    del data
    if nexus.is_nexus(text):
        commands = list(nexus.commands(text, source))
        del text
        return nexus_matrix.parse_matrix(commands, source)
    if phylip.HEADER.match(text):
        lines = [line for line in text.split("\n") if line.strip()]
        del text
        return phylip.parse_phylip(lines, source)
    first_line = text.lstrip()[:40].partition("\n")[0]
    raise InputError(
        f"{source} starts with {show(first_line)}, so it is not a FASTA, PHYLIP or NEXUS alignment. Convert "
        "it to one of these. A tree goes after -t, and a table after --traits."
    )


def read_alignment(path: PathLike, alphabet: Alphabet | None = None) -> Alignment:
    """Read and code an alignment, guessing the alphabet unless one is given."""
    return _read_sequences(path).encode(alphabet)


def concatenate(alignments: Mapping[str, Alignment]) -> tuple[Alignment, list[Partition]]:
    """Join genes by sequence name. A sequence that a gene lacks is missing data there."""
    first_gene, first = next(iter(alignments.items()))
    names: list[str] = []
    headers: list[str] = []
    placed = []
    for gene, alignment in alignments.items():
        if alignment.alphabet != first.alphabet:
            raise InputError(
                f"{gene} holds {alignment.alphabet.name} data, but {first_gene} holds {first.alphabet.name} "
                "data. Concatenate alignments of one kind, or name a model to settle the alphabet."
            )
        rows = pair_names(alignment.names, names)
        for index, row in enumerate(rows):
            if row < 0:
                rows[index] = len(names)
                names.append(alignment.names[index])
                headers.append((alignment.headers or alignment.names)[index])
        placed.append(rows)
    num_sites = sum(alignment.num_sites for alignment in alignments.values())
    codes = np.full((len(names), num_sites), first.alphabet.missing_code, np.uint8)
    partitions, start = [], 0
    for (gene, alignment), rows in zip(alignments.items(), placed, strict=True):
        end = start + alignment.num_sites
        codes[rows, start:end] = alignment.codes
        partitions.append(Partition(gene, np.arange(start, end)))
        start = end
    return Alignment(
        tuple(names), codes, first.alphabet, None if headers == names else tuple(headers)
    ), partitions
