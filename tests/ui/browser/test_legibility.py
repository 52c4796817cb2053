"""That every page can be read, in Chromium: contrast, whole names, and nothing left over or lying on top."""

import os

import pytest
from playwright.sync_api import expect

from tests.helpers.browsing import go_to, new_page, serving, settle, tiles
from tests.helpers.nets import MOBILENET

pytestmark = pytest.mark.browser
# Each visible text whose contrast with what lies behind it is below WCAG's 4.5, or that a chip cuts off.
HARD_TO_READ = """() => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const light = (layers) => {
        canvas.clearRect(0, 0, 1, 1);
        for (const [colour, alpha] of layers) {
            Object.assign(canvas, {fillStyle: colour, globalAlpha: alpha}).fillRect(0, 0, 1, 1);
        }
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
            .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const found = [];
    for (const element of document.querySelectorAll('[data-testid="stApp"] *')) {
        const text = [...element.childNodes].map((node) => (node.nodeType == 3 ? node.data : "")).join("").trim();
        const isOnPicture = element.closest('[class*="st-key-open-"], :disabled');
        const isVisible = element.checkVisibility({opacityProperty: true, visibilityProperty: true});
        if (!text || isOnPicture || !isVisible) continue;
        let behind = [], opacity = 1;
        for (let outer = element; outer; outer = outer.parentElement) {
            behind.unshift([getComputedStyle(outer).backgroundColor, 1]);
            opacity *= getComputedStyle(outer).opacity;
        }
        const colour = getComputedStyle(element)[element instanceof SVGElement ? "fill" : "color"];
        const ratio = light([...behind, [colour, opacity]]) / light(behind);
        if (Math.max(ratio, 1 / ratio) < 4.5) found.push(`${text} (${Math.max(ratio, 1 / ratio).toFixed(1)})`);
        if (element.closest("[data-tag]") && element.scrollWidth > element.clientWidth) found.push(`${text} (cut off)`);
    }
    return found;
}"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("looks"))
    models = ["-m", MOBILENET, "--name", "a_model_with_a_name_that_is_far_too_long_for_one_line", "-m", MOBILENET]
    with serving(
        *models, "--name", "auto", env=os.environ | {"CAMBOARD_CACHE": folder, "CAMBOARD_HOME": folder}
    ) as served:
        yield served[0]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_can_be_read(browser, address, scheme):
    page, found = new_page(browser, address, color_scheme=scheme), {}
    expect(tiles(page)).to_have_count(8)
    for title in ("Channels", "Stability", "Evidence", "Models", "Report", "Workspace", "Compare"):
        go_to(page, title)
        if title == "Evidence":  # The maps that were shown during the tests are gone.
            expect(tiles(page)).to_have_count(2)
        page.wait_for_timeout(600)  # until what is new has faded in
        found[title] = page.evaluate(HARD_TO_READ)
    assert {title: texts for title, texts in found.items() if texts} == {}
    page.add_style_tag(content=".cb-first { opacity: 0.3 !important }")
    assert page.evaluate(HARD_TO_READ)


def test_a_list_closes_once_something_is_chosen(browser, address):
    page = new_page(browser, address)
    expect(tiles(page)).to_have_count(8)
    settle(page)
    page.get_by_role("combobox", name="Classes").click()
    page.get_by_role("option").nth(1).click()
    settle(page)
    expect(page.get_by_role("listbox")).to_have_count(0, timeout=2000)
    assert "class=" in page.url
