"""Fixtures for the dashboard's pages."""

import pytest

from camboard.models.recipe import Recipe
from camboard.ui import server
from tests.helpers.paths import recipe


@pytest.fixture
def launch(monkeypatch):
    def launched(*names, batches=()):
        monkeypatch.setattr(server, "launch", server.Launch(tuple(Recipe.of(recipe(name)) for name in names), batches))

    return launched
