"""Help with misspelt names."""

from collections.abc import Iterable


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """A sentence that gives the nearest valid name, and lists them all if they are few."""
    from difflib import get_close_matches

    names = list(valid)
    nearest = get_close_matches(name[:100], names, n=1, cutoff=0)
    listed = f" The choices are {', '.join(names)}." if 1 < len(names) <= 16 else ""
    return f"Did you mean {nearest[0]}?{listed}" if nearest else "Remove it."
