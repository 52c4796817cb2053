"""A model's spec is parsed or refused, and a library's name leads nowhere else."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import camboard
from camboard import InputError
from camboard.models.loading.spec import parse_spec


@pytest.mark.parametrize(
    "text", ["timm:local-dir:/etc", "timm:hf-hub:a/b", "timm:../x", "keras:VGG16@w.h5", "example:os"]
)
def test_a_name_cannot_point_elsewhere(text):
    with pytest.raises(InputError):
        parse_spec(text)


@pytest.mark.parametrize("name", ["keras:imagenet_utils", "torchvision:get_model"])
def test_only_registered_models_are_built(photo, name):
    with pytest.raises(InputError, match="has no"):
        camboard.compare(photo, [name])


pieces = [
    "timm:",
    "keras:",
    "example:",
    "VGG16",
    "resnet18",
    "@",
    "/",
    "..",
    "\\",
    "a b",
    ".py",
    ":",
    "f",
    ".pt2",
    ".h5",
    "\0",
]


@given(st.one_of(st.text(), st.lists(st.sampled_from(pieces), max_size=7).map("".join)))
def test_any_text_parses_or_is_refused(text):
    try:
        spec = parse_spec(text)
    except InputError:
        return
    assert parse_spec(str(spec)) == spec
    assert spec.local or spec.kind in ("library", "ported", "example")
    assert "/" not in spec.name
    assert "\\" not in spec.name
