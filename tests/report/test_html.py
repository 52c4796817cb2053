"""The report as one HTML file: its order, its size, and that users' text stays text."""

import csv
import io
from html.parser import HTMLParser

import camboard
from camboard.report.blocks import Report
from camboard.report.render.html import report_html
from camboard.report.sections.comparison import comparison_section
from camboard.report.style import Style
from tests.helpers.nets import MOBILENET, RESNET, tiny
from tests.helpers.recipes import jittered
from tests.helpers.texts import NASTY


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text.append(data)


def test_users_text_stays_text(photo, tmp_path):
    models = [camboard.model(tiny(), labels=NASTY, name=name) for name in (NASTY[0], NASTY[3])]
    camboard.save(camboard.compare(photo, models, classes=range(5)), tmp_path, title=NASTY[4], notes=NASTY[0])
    page = Page((tmp_path / "report.html").read_text())
    assert "script" not in page.tags
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert all(words in "".join(page.text) for words in NASTY)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "cells.csv").read_text("utf-8-sig"))))
    assert {row["label"] for row in rows} == {"'" * words.startswith("=") + words for words in NASTY}
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


def test_a_full_report_is_small_enough_to_mail_and_leads_with_its_findings():
    from camboard.report.sections.channels import channels_section
    from camboard.report.sections.stability import diagnosis_section
    from camboard.samples import sample

    photo = sample("coffee").image.resize((1500, 1500))
    result = camboard.compare(photo, [RESNET, MOBILENET, "timm:efficientnet_b0.ra_in1k", "example:dropout"])
    diagnosis = camboard.diagnose(photo, (tiny()[0], jittered))
    sections = [
        comparison_section(result, Style()),
        channels_section(result, result.cell()),
        diagnosis_section(diagnosis, Style()),
    ]
    html = report_html(Report(sections=sections))
    assert len(result.cells) == 16
    assert len(html.encode()) < 5_000_000
    assert html.index(diagnosis.headline) < html.index("<img") < html.index("<svg") < html.index("Provenance")
    assert html.index(result.runs[RESNET].record.weights) > html.index("Provenance")


def test_a_report_reads_as_a_document(photo):
    first, second = (camboard.compare({name: photo}, RESNET, "last") for name in ("a.png", "b.png"))
    html = report_html(
        Report(author="A. Author", sections=[comparison_section(one, Style()) for one in (first, second)])
    )
    order = ["A. Author · ", "Part 1: The image a.png looks like “espresso” to resnet18", "Part 2: The image b.png"]
    order += ["Contents", "How to read this", "<h2>1. ", "<h2>2. ", "Provenance"]
    assert sorted(order, key=html.index) == order
    assert html.count(first.records[0].weights) == 1
    assert "Part 1:" not in report_html(Report(summary="Mine.", sections=[comparison_section(first, Style())] * 2))
