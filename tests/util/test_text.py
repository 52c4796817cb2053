"""Text that is shown to others."""

import pytest

from camboard.util.text import without_folders


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"No such file: 'C:\\Users\\Ann Lee\\w.pt'", "No such file: 'w.pt'"),
        ("open(~/runs/a/w.pt) and ../b/x.py", "open(w.pt) and x.py"),
        ("mean 0.5/0.5, base/conv, 1 / 2, R/G/B", "mean 0.5/0.5, base/conv, 1 / 2, R/G/B"),
    ],
)
def test_paths_are_cut_to_base_names(text, expected):
    assert without_folders(text) == expected
