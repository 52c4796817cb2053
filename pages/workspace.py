"""The Workspace page: all that is kept for this visitor, to rename and to delete."""

from camboard.ui import inventory
from camboard.ui.frame import header

header("Your workspace", display=False)
inventory.overview()
inventory.lists()
