"""A report as Chromium prints it."""

import io

import pypdf
import pytest

import camboard
from tests.helpers.browsing import new_page
from tests.helpers.nets import tiny

pytestmark = pytest.mark.browser


def test_a_report_prints_on_a4_within_its_margins_and_strands_no_heading(browser, photo, tmp_path):
    models = {f"a_model_with_rather_a_long_name_{at}": tiny() for at in range(9)}
    camboard.save(camboard.assess(photo, models, classes=1), tmp_path, author="A. Author")
    page = new_page(browser, (tmp_path / "report.html").as_uri(), viewport={"width": 688, "height": 1000})
    page.emulate_media(media="print")  # 688 pixels are A4's width less the margins
    edges = page.locator("td, img, svg").evaluate_all("all => all.map(one => one.getBoundingClientRect().right)")
    assert max(edges) <= 688
    titles = set(page.locator("h2, .subject, .cb-heading, section > .cb-title").all_inner_texts())
    sheets = pypdf.PdfReader(io.BytesIO(page.pdf(prefer_css_page_size=True))).pages
    assert len(sheets) > 4
    assert not titles.intersection(map(last_line, sheets))


def last_line(sheet):
    """The lowest words on a printed page, above its number."""
    lines = []
    sheet.extract_text(visitor_text=lambda text, cm, tm, *_: lines.append((cm[5] + cm[3] * tm[5], text.strip())))
    return sorted(line for line in lines if line[1])[1][1]
