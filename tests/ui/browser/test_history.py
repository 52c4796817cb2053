"""The browser's Back and Forward, in Chromium against a real server."""

import pytest
from playwright.sync_api import expect

from tests.helpers.browsing import choose, go_to, new_page, serving_recipe, settle, tiles

pytestmark = pytest.mark.browser


def test_back_does_something_on_each_press(browser):
    with serving_recipe("healthy") as (address, _):
        page = new_page(browser, address)
        expect(tiles(page)).to_have_count(2)
        settle(page)
        by_layercam = page.locator(".cb-caption", has_text="LayerCAM")
        choose(page, "Methods", "LayerCAM")
        page.get_by_role("tab", name="Difference").click()
        expect(page.get_by_text("A − B")).to_be_visible()
        go_to(page, "Channels")
        page.go_back()
        expect(page.get_by_text("A − B")).to_be_visible()
        page.go_back()
        expect(page.get_by_text("The largest output of")).to_be_visible()
        expect(by_layercam).to_have_count(2)
        page.go_back()
        expect(by_layercam).to_have_count(0)
        settle(page)
        page.go_forward()
        expect(by_layercam).to_have_count(2)
        page.go_back()
        expect(by_layercam).to_have_count(0)
        page.go_back()
        assert page.url == "about:blank"
