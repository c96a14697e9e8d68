"""Partition files, in NEXUS or in RAxML's format."""

import re
from collections.abc import Iterable

import numpy as np

from phyloq.core.alignment import Partition
from phyloq.core.arrays import Ints
from phyloq.core.errors import InputError
from phyloq.io import nexus
from phyloq.io.names import listing, require_distinct, show
from phyloq.io.newick import QUOTED
from phyloq.io.text import PathLike, label, read_text

_MAX_SITES = 100_000_000
_RANGE = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,12}|\.))?(?:[\\/]([1-9][0-9]{0,11}))?")
_DATA_TYPES = {"DNA", "DNAX", "NT", "AA", "PROT", "PROTEIN", "BIN", "BINX", "MULTI", "MORPH", "AUTO", "AUTOF"}
_MODEL = re.compile(
    r"(JC(69|2)?|K8[01]U?F?|K[23]PU?F?|F81|HKY(85)?|TN(93|E|EF)?|TRN|TPM\d(UF?)?|TIM\d?(EF?|UF)?|TVM(EF?)?|SYM|GTR\d*"
    r"|UNREST|MK|LG|WAG|JTT|DAYHOFF|BLOSUM62|VT|(MT|CP|RT)REV|MTMAM|MTART|MTZOA|FLU|HIV[BW]|Q\.\w+)|.*[+{].*",
    re.IGNORECASE,
)
_OUTSIDE_BRACES = r"(?:\{[^{}]*+\}|[^,{}])++"


def read_partitions(path: PathLike, num_sites: int | None) -> list[Partition]:
    """Partitions that hold each site exactly once. Without `num_sites`, the last site named is the last."""
    text, source = read_text(path), label(path)
    is_nexus = nexus.is_nexus(text) or re.match(r"\s*charset\s", text, re.IGNORECASE)
    return _checked((_from_nexus if is_nexus else _from_raxml)(text, source, num_sites), source, num_sites)


def partitions_from_ranges(
    entries: Iterable[tuple[str, str, str | None]], num_sites: int | None, source: str = "the list"
) -> list[Partition]:
    """The same from each partition's name, ranges such as '1-300 302', and model."""
    partitions = [
        Partition(name, _sites(ranges, f"partition {show(name)}", num_sites, {}), model)
        for name, ranges, model in entries
    ]
    return _checked(partitions, source, num_sites)


def _checked(partitions: list[Partition], source: str, num_sites: int | None) -> list[Partition]:
    if not partitions:
        raise InputError(
            f"{source} defines no partition. Give NEXUS charsets, or lines like 'DNA, a = 1-300'."
        )
    require_distinct([partition.name for partition in partitions], source, "partition")
    num_sites = num_sites or max(int(partition.sites[-1]) for partition in partitions) + 1
    owner = np.full(num_sites, -1)
    for number, partition in enumerate(partitions):
        for site in partition.sites[owner[partition.sites] >= 0][:1]:
            raise InputError(
                f"{source}: site {site + 1} is in both {show(partitions[owner[site]].name)} and "
                f"{show(partition.name)}. Correct the ranges, or choose among charsets with a charpartition."
            )
        owner[partition.sites] = number
    if len(left := np.flatnonzero(owner < 0)):
        raise InputError(
            f"{source} leaves {len(left):,} of the {num_sites:,} sites in no partition, the first being site "
            f"{left[0] + 1}. Add a partition for them, or remove them from the alignment."
        )
    return partitions


def _sites(text: str, where: str, num_sites: int | None, charsets: dict[str, Partition]) -> Ints:
    pieces: list[Ints] = []
    for word in re.findall(rf"{QUOTED}|[^\s,]+", re.sub(r"(?<=[\d.])\s*+([-\\/])\s*+(?=[\d.])", r"\1", text)):
        if found := _RANGE.fullmatch(word):
            first, last = int(found[1]), num_sites if found[2] == "." else int(found[2] or found[1])
            if last is None:
                raise InputError(f"{where}: {word} needs the number of sites. Give it with --sites.")
            limit = num_sites or _MAX_SITES
            if not 1 <= first <= last <= limit:
                raise InputError(
                    f"{where}: {word} is not a range within the alignment's sites, 1-{limit}. Correct it."
                )
            pieces.append(np.arange(first - 1, last, int(found[3] or 1)))
        elif _name(word).lower() in charsets:
            pieces.append(charsets[_name(word).lower()].sites)
        else:
            raise InputError(
                f"{where}: {listing([word], charsets)} is not a range or an earlier charset. Write ranges as "
                "1-300 or 1-300\\3. To join several files, name them in the command with --concatenate."
            )
    if not pieces:
        raise InputError(f"{where} has no sites. Give it a range such as 1-300.")
    sites = np.sort(np.concatenate(pieces))
    return sites[np.append(True, np.diff(sites) > 0)]


def _name(text: str) -> str:
    return text.strip().lstrip("*").strip().strip("'\"")


def _model(text: str) -> str | None:
    """RAxML 8 writes LG+F as LGF and LG+FO as LGX, and may give only the kind of data."""
    if not text or text.upper() in _DATA_TYPES:
        return None
    old = re.fullmatch(r"(LG|WAG|JTT)([FX])", text.upper())
    return old[1] + {"F": "+F", "X": "+FO"}[old[2]] if old else text


def _from_raxml(text: str, source: str, num_sites: int | None) -> list[Partition]:
    partitions = []
    for number, line in enumerate(text.split("\n"), 1):
        line, where = line.partition("#")[0].strip().rstrip(";"), f"{source}, line {number}"
        if not line:
            continue
        found = re.fullmatch(rf"(?:({_OUTSIDE_BRACES}),)?([^,=]+)=(.*)", line)
        if not found or not _name(found[2]):
            raise InputError(f"{where} is not a partition. Write it like 'GTR+G, gene = 1-300'.")
        sites = _sites(found[3], where, num_sites, {})
        partitions.append(Partition(_name(found[2]), sites, _model((found[1] or "").strip())))
    return partitions


def _from_nexus(text: str, source: str, num_sites: int | None) -> list[Partition]:
    charsets: dict[str, Partition] = {}
    schemes: dict[str, tuple[str, str]] = {}
    chosen = None
    for command in nexus.commands(text, source):
        if command.name not in ("charset", "charpartition", "partition", "set"):
            continue
        before, _, value = command.body.partition("=")
        name = _name(before)
        if command.name == "charset":
            if name.lower() in charsets:
                require_distinct([name, name], source, "charset")
            value = re.sub(r"^\s*(DNA|AA|BIN|MORPH)\s*,", "", value)
            sites = _sites(value, f"{source}, charset {show(name)}", num_sites, charsets)
            charsets[name.lower()] = Partition(name, sites)
        elif command.name == "set":
            chosen = command.settings().get("partition", chosen)
        else:
            schemes[name.lower()] = command.name, value
            chosen = name if before.strip().startswith("*") else chosen
    if not schemes:
        return list(charsets.values())
    key = next(iter(schemes)) if len(schemes) == 1 else (chosen or "").lower()
    if key not in schemes:
        raise InputError(f"{source} has several partition schemes: {listing(list(schemes))}. Keep only one.")
    kind, value = schemes[key]
    if kind == "partition":  # MrBayes gives the number of subsets first, and no labels.
        value = value.partition(":")[2]
    partitions = []
    for number, item in enumerate(re.findall(_OUTSIDE_BRACES, value.strip()), 1):
        tag, _, members = item.rpartition(":")
        members = re.sub(r"\{[^{}]*\}\s*$", "", members)  # IQ-TREE appends each subset's rate.
        sites = _sites(members, f"{source}, {kind} {show(key)}", num_sites, charsets)
        model = _model(_name(tag)) if _MODEL.fullmatch(_name(tag)) else None
        charset = charsets.get(_name(members).lower())
        name = charset.name if charset else f"part{number}" if model or not _name(tag) else _name(tag)
        partitions.append(Partition(name, sites, model))
    return partitions
