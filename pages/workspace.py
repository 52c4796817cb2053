"""The Workspace page: all that is kept for this visitor, to rename and to delete."""

from camboard.ui.shell.frame import header
from camboard.ui.workspace import inventory

header("Your workspace", display=False)
inventory.overview()
inventory.lists()
