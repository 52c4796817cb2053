"""Which class each model explains, when their labels differ."""

import pytest

import camboard
from camboard import InputError
from tests.helpers.nets import RESNET, tiny


def test_imagenets_two_cranes_stay_apart(photo):
    bird, machine = "n02012849", "n03126707"
    subset = camboard.model(tiny(classes=2), labels=[bird, machine])
    for wanted, expected in ((machine, [517, 1]), (bird, [134, 0])):
        result = camboard.compare(photo, [RESNET, subset], classes=wanted)
        assert [result.cell(model).class_index for model in result.runs] == expected
    only_machines = camboard.model(tiny(classes=2), labels=[machine, "n03124170"])
    only_machines.source[0].head.bias.data[0] = 99
    assert camboard.compare(photo, [only_machines, RESNET]).cell(RESNET).class_index == 517


def test_the_default_class_follows_the_first_model_by_label(photo):
    first = camboard.model(tiny(), labels=list("abcde"), task="classification")
    reordered = camboard.model(tiny(), labels=list("bcdea"), task="classification")
    result = camboard.compare(photo, [first, reordered, RESNET])
    ours, theirs, other = (result.cell(model) for model in result.runs)
    assert (theirs.label, theirs.class_index) == (ours.label, (ours.class_index - 1) % 5)
    assert other.label == "espresso"
    [notice] = result.notices
    assert "its own top class" in notice


def test_an_index_across_label_sets_is_said_to_mean_two_things(photo):
    assert "two things" in camboard.compare(photo, [RESNET, tiny()], classes=3).notices[0]
    assert "by index alone" in " ".join(camboard.compare(photo, [tiny(), tiny()]).notices)


def test_a_class_that_only_some_models_have(photo):
    own = camboard.model(tiny(classes=2), labels=["well", "sick"], task="classification")
    result = camboard.compare(photo, [RESNET, own], classes="sick")
    assert [result.cell(model).label for model in result.runs] == ["espresso", "sick"]
    assert result.notices == [f"{RESNET} has no class sick, so it explains its own top class instead."]


def test_each_models_own_top_class(photo):
    models = [RESNET, "timm:efficientnet_b0.ra_in1k"]
    shared, own = (camboard.compare(photo, models, classes=classes) for classes in (None, "own-top"))
    assert [shared.cell(model).label for model in models] == ["espresso", "espresso"]
    assert [own.cell(model).label for model in models] == ["espresso", "Egyptian cat"]


def test_the_label_count_must_fit(photo):
    with pytest.raises(InputError, match="2 labels, but Tiny has 5 classes"):
        camboard.compare(photo, [camboard.model(tiny(), labels=["a", "b"])])
    assert (
        camboard.compare(photo, [camboard.model(tiny(classes=1), labels=["ill"])], classes=0).cell().label == "not ill"
    )
