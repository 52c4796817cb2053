"""Fixtures for workspaces."""

import pytest

from camboard.workspace import home


@pytest.fixture
def workspace():
    return home.workspace_at(home.new_key())
