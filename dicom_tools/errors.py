"""The one error that users are meant to see."""


class InputError(ValueError):
    """Input that cannot be used. The message is one line, names the cause and holds no patient data."""
