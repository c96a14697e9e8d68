"""The error that users can do something about."""


class InputError(ValueError):
    """Bad input or usage. The message names the file, the place, the cause and the remedy."""
