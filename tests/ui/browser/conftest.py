"""One Chromium for each file of tests."""

import pytest

from tests.helpers.browsing import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched
