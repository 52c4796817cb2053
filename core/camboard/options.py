"""How a message names one of the user's options: by its flag, or in the dashboard by the control that sets it."""

import re
from collections.abc import Mapping

# A process is either the dashboard or not, so all of its threads use the same names.
_controls: dict[str, str] = {}
_FLAG = re.compile(r"(?<!\S)--([a-z][a-z-]*)(?: (?!with |which |chooses |sets )([\w=,-]*\w))?")


def option(name: str, value: str = "") -> str:
    """What to call an option in a sentence, with the value that it should get, as in "--task regression"."""
    if name in _controls:
        return f"“{value}” under {_controls[name]}" if value else _controls[name]
    return f"--{name} {value}".strip()


def reworded(stored: str) -> str:
    """A sentence from a file that the command or Python wrote, with its options named as this process names them."""
    return _FLAG.sub(lambda found: option(found[1], found[2] or "") if found[1] in _controls else found[0], stored)


def name_options_by(controls: Mapping[str, str]) -> None:
    """From now on, calls each option by its entry here. One without an entry keeps its flag."""
    _controls.clear()
    _controls.update(controls)
