"""A workspace's report, as its parts."""

from camboard.workspace import parts


def shown_parts(workspace):
    return [parts.read_part(workspace, saved) for saved in workspace.state.parts if not saved.removed]
