"""The one kind of error that users see, and how any other failure is put into words for them."""

import logging

# For failures that users need not act on. At the level INFO it says why a fast path was not taken.
LOG = logging.getLogger("camboard")
_MESSAGE_LENGTH = 600  # characters that are kept of another library's message


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the cause, and needs no traceback."""


def describe(error: BaseException) -> str:
    """Puts any failure into one message. An error other than InputError is named by its type, and is cut short."""
    if isinstance(error, InputError):
        return str(error)
    return f"{type(error).__name__}: {str(error).strip()[:_MESSAGE_LENGTH]}"
