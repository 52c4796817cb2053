"""Where the repository, the fixtures and the recipes are."""

from pathlib import Path

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent
FIXTURES = TESTS / "fixtures"
STUDY_FORMAT_1 = FIXTURES / "study-format-1"


def recipe(name):
    """The spec of a function in recipes.py."""
    return f"{Path(__file__).with_name('recipes.py')}:{name}"
