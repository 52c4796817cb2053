"""How a message names one of the user's options: by its flag, or in the dashboard by the control that sets it."""

from collections.abc import Mapping

# A process is either the dashboard or not, so all of its threads use the same names.
_controls: dict[str, str] = {}


def option(name: str, value: str = "") -> str:
    """What to call an option in a sentence, with the value that it should get, as in "--task regression"."""
    if name in _controls:
        return f"“{value}” under {_controls[name]}" if value else _controls[name]
    return f"--{name} {value}".strip()


def name_options_by(controls: Mapping[str, str]) -> None:
    """From now on, calls each option by its entry here. One without an entry keeps its flag."""
    _controls.clear()
    _controls.update(controls)
