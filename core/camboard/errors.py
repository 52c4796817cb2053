"""The error that users see, and the wording that its messages share."""


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and stands alone."""


def describe(error: BaseException) -> str:
    """One message for any failure, without a traceback."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {str(error).strip()[:600]}"
