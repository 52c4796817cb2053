"""What a batch finds in a folder, and what it leaves out."""

from pathlib import Path

import pytest

from camboard.batch.dataset import read_dataset
from tests.helpers.batches import fill, table_in
from tests.helpers.paths import recipe


def images_in(out):
    return set(table_in(out)["image"])


def test_every_file_is_in_the_table_or_listed_with_its_reason(cli, folder, photo, tmp_path):
    (folder / "linked").symlink_to(fill(tmp_path / "elsewhere", photo, 1) / "Egyptian_cat")
    (folder / "espresso/loop").symlink_to(folder)
    (folder / "espresso/gone.png").symlink_to(tmp_path / "nothing")
    photo.save(folder / "espresso/download.jpg_large", "JPEG")
    (folder / "espresso/notes.txt").write_text("no image")
    cli("batch", folder, "-m", recipe("healthy"), "-m", "timm:nothing", "--out", tmp_path / "out")
    assert {"linked/000 猫.png", "espresso/download.jpg_large"} < images_in(tmp_path / "out")
    left_out = ["espresso/gone.png", "espresso/loop", "espresso/notes.txt"]
    assert list(read_dataset(tmp_path / "out").log.skipped) == left_out
    report = (tmp_path / "out/report.html").read_text()
    assert all(text in report for text in [*left_out, "timm:nothing could not be run", "3 of the 9 files"])


@pytest.mark.parametrize("out", [".", "espresso", "espresso/results"])
def test_the_output_may_lie_among_the_images(cli, folder, monkeypatch, out):
    monkeypatch.chdir(folder)
    expected = {path.as_posix() for path in Path().rglob("*.png")}
    cli("compare", "espresso/001 猫.png", "-m", recipe("healthy"), "--out", "Egyptian_cat")
    assert Path("Egyptian_cat/figure.png").exists()
    for _ in range(2):
        status, printed = cli("batch", ".", "-m", recipe("healthy"), "--out", out)
        assert (status, images_in(Path(out)), read_dataset(out).log.skipped) == (0, expected, {})
    assert "(4 done earlier)" in printed
