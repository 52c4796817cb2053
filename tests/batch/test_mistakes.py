"""What a batch says and shows of a model's mistakes, and of the metadata's groups."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision.transforms import ToTensor

import camboard
from camboard.batch.dataset import disagreements, read_dataset
from camboard.batch.mistakes import WeakGroup, group_furthest_off, in_another_order, telling_columns, worst_group
from camboard.report.sections import gallery, mistakes
from camboard.report.style import Style
from tests.helpers.batches import fill, findings_in, plant, reader, table_in
from tests.helpers.nets import tiny

LABELS = ["ant", "bee", "cow"]
# Model a takes 5 ants for bees and 2 cows for ants, and model b is always right.
ANSWERS = {
    f"{label}/{at}.png": [{0: 1, 2: 0}[truth] if at < (5, 0, 2)[truth] else truth, truth]
    for truth, label in enumerate(LABELS)
    for at in range(8)
}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    home = tmp_path_factory.mktemp("mistakes")
    camboard.run_batch(plant(home / "images", ANSWERS), [reader("a", 0, LABELS), reader("b", 1, LABELS)], home / "out")
    return home / "out"


def test_the_summary_and_the_tables_count_the_planted_mistakes(out):
    found, rows = findings_in(out), mistakes.rows_of(read_dataset(out).view(), "a")
    assert found["conclusions"][:2] == [
        "a is right on 71% of the 24 images. "
        "Its 7 mistakes are “ant” taken for “bee” (5) and “cow” taken for “ant” (2).",
        "b is right on all of the 24 images.",
    ]
    assert [tuple(one.values()) for one in found["confusions"]] == [("a", "ant", "bee", 5), ("a", "cow", "ant", 2)]
    assert mistakes.confusion_table(rows, "a").rows == [["ant", 3, 5, 0], ["bee", 0, 8, 0], ["cow", 2, 0, 6]]
    assert [row[::2] for row in mistakes.class_table(rows, "a").rows[:2]] == [["ant", "3 of 8"], ["cow", "6 of 8"]]
    assert mistakes.worst_first(rows)["prediction_probability"].is_monotonic_decreasing
    assert "b is right and a wrong on 7 images" in (out / "report.html").read_text()


def test_each_model_explains_its_own_answer_and_every_disagreement_is_listed(out):
    view = read_dataset(out).view()
    assert view["class"].eq(view["prediction"]).all()
    assert set(disagreements(view).index[:7]) == {name for name, (a, b) in ANSWERS.items() if a != b}


def test_a_mean_map_is_captioned_with_the_class_that_it_explains(out):
    dataset = read_dataset(out)
    _, grid = gallery.class_maps(dataset, dataset.view(), Style())
    counts = {tile.lines[0]: tile.lines[1] for tile in grid.rows[0].tiles if tile}
    assert counts == {"for “ant”": "5 images", "for “bee”": "13 images", "for “cow”": "6 images"}


def test_a_mistake_keeps_the_maps_of_both_classes(photo, tmp_path):
    model = camboard.model(tiny(classes=2), labels=["Egyptian_cat", "espresso"])
    fill(tmp_path / "images", photo, 6)
    own, true = (
        camboard.run_batch(tmp_path / "images", model, tmp_path / name, layers="last", **options).to_dataframe()
        for name, options in (("own", {}), ("true", {"classes": "label"}))
    )
    wrong = ~own["correct"] & own["map"].notna() & true["map"].notna()
    assert wrong.any()
    np.testing.assert_allclose(np.stack(own["label_map"][wrong]), np.stack(true["map"][wrong]), atol=1e-5)
    np.testing.assert_allclose(np.stack(own["map"][wrong]), np.stack(true["prediction_map"][wrong]), atol=1e-5)


def run_on_grays(tmp_path, labels, **gains):
    """Runs models whose one value is an image's gray level times their gain, on an image for each level."""
    models, (images, file) = [], (tmp_path / "images", tmp_path / "labels.csv")
    for name, gain in gains.items():
        net = nn.Sequential(nn.Conv2d(3, 1, 4, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1, 1))
        net[0].weight.data[:], net[0].bias.data[:], net[3].weight.data[:], net[3].bias.data[:] = gain / 48, 0, 255, 0
        models.append(camboard.model(net.eval(), preprocess=ToTensor(), name=name))
    images.mkdir()
    for gray in labels:
        Image.new("RGB", (16, 16), (gray,) * 3).save(images / f"{gray}.png")
    file.write_text("file,label\n" + "\n".join(f"{gray}.png,{label}" for gray, label in labels.items()))
    return camboard.run_batch(images, models, tmp_path / "out", metadata=file).findings


def test_a_regression_shows_its_largest_errors(tmp_path):
    said = run_on_grays(tmp_path, {10: 11, 20: 12.5, 30: 30.5}, age=1)
    assert said[0] == "age is off by 3 on average over the 3 images, and by 7.5 at most."
    assert list(mistakes.worst_first(read_dataset(tmp_path / "out").view())["image"]) == ["20.png", "10.png", "30.png"]


@pytest.mark.parametrize(
    ("label_of", "gain", "words", "keep"),
    [
        (lambda gray: gray, 1.2, "a has a smaller mean error than b", "a"),
        (lambda gray: gray, 0.01, "b follow the labels, but on another scale", None),
        (lambda gray: -gray % 7, 1.2, "not shown to do better than a guess", None),
        (lambda gray: int(gray > 100), 0.01, "If it tells two classes apart", None),
    ],
)
def test_errors_decide_only_between_values_in_the_labels_units(label_of, gain, words, keep, tmp_path):
    said = run_on_grays(tmp_path, {gray: label_of(gray) for gray in range(10, 200, 10)}, a=1, b=gain)
    assert words in " ".join(said)
    assert findings_in(tmp_path / "out")["keep"] == keep


def test_metadata_gives_labels_and_groups_and_the_worst_group_is_named(tmp_path):
    answers = {f"{at}.png": [at % 2 if at >= 10 else 1 - at % 2] for at in range(48)}
    lines = [f"{at},{LABELS[at % 2]},{'north' if at < 12 else 'south'},{at % 3}" for at in range(48)]
    (file := tmp_path / "cases.csv").write_text("\n".join(["id,Label,hospital,model", *lines]))
    images, model = plant(tmp_path / "images", answers), reader("a", 0, LABELS[:2])
    said = camboard.run_batch(images, model, tmp_path / "out", metadata=file).findings
    assert "a does worse where hospital is “north”: it is right on 17% there (2 of 12), against 100%" in said[1]
    row = table_in(tmp_path / "out").set_index("image").loc["13.png"]
    assert list(row[["label", "hospital", "model", "metadata_model"]]) == ["bee", "south", "a", "1"]
    file.write_text(file.read_text().replace("0,ant,north", "0,bee,east", 1))
    assert camboard.run_batch(images, model, tmp_path / "out", metadata=file).resumed == 47
    assert list(table_in(tmp_path / "out").loc[0, ["hospital", "correct"]]) == ["east", True]


def test_groups_that_differ_only_by_chance_are_seldom_named():
    generator, named = np.random.default_rng(0), 0
    for _ in range(100):
        columns = {name: generator.choice(list("abcdef"), 120) for name in "xyz"}
        texts = dict.fromkeys(["label", "label_title", "prediction_label"], "cat")
        rows = pd.DataFrame(columns | texts | {"image": range(120), "correct": generator.random(120) < 0.7})
        named += worst_group(rows, list(columns)) is not None
    assert named <= 8


@pytest.mark.parametrize("form", ["small", "round", "hidden"])
def test_a_map_is_placed_behind_a_usual_preprocess_and_is_never_called_blank_behind_another(form, photo, tmp_path):
    def preprocess(image):
        tensor = ToTensor()(image.resize((28, 28) if form == "small" else (64, 64)))
        inside = np.hypot(*np.ogrid[-32:32, -32:32]) < 30
        return {
            "small": lambda: tensor,
            "round": lambda: tensor * torch.tensor(inside),
            "hidden": lambda: tensor.roll(20, 2),
        }[form]()

    model = camboard.model(tiny(classes=2)[0], preprocess=preprocess, labels=["Egyptian_cat", "espresso"])
    summary = camboard.run_batch(fill(tmp_path / "images", photo, 4), model, tmp_path / "out", layers="last")
    rows = summary.to_dataframe().query("note.isna()")
    assert set(rows["map"].isna()) == {form == "hidden"}
    assert ("hides where some of its maps lie" in " ".join(summary.notices)) == (form == "hidden")
    assert ("It cannot be drawn here" in (tmp_path / "out/report.html").read_text()) == (form == "hidden")


def test_only_a_column_that_tells_the_label_is_named():
    labels, generator = np.repeat(["ill", "well"], 50), np.random.default_rng(0)
    columns = {
        "hospital": np.repeat(list("abab"), [45, 5, 5, 45]),
        "sex": generator.choice(list("fm"), 100),
        "name": labels,
    }
    rows = pd.DataFrame(columns | {"image": range(100), "label": labels, "label_title": labels})
    assert list(telling_columns(rows, list(columns))) == [("hospital", 0.9, 0.5)]


def answered(answers):
    """Rows for each true class with the answers that it got."""
    pairs = [(truth, answer) for truth, own in answers.items() for answer in own]
    rows = pd.DataFrame(pairs, columns=["label", "prediction_label"])
    return rows.assign(label_title=rows["label"], correct=rows["label"] == rows["prediction_label"])


@pytest.mark.parametrize(
    ("answers", "accuracy"),
    [
        ({"a": "b" * 25, "b": "a" * 25, "c": "c" * 25, "d": "c" * 14 + "d" * 11}, 0.86),
        ({one: "jihgfedcba"[at] * 11 + "abcdefghi" for at, one in enumerate("abcdefghij")}, 0.595),
        ({one: "jihgfedcba"[at] * 2 for at, one in enumerate("abcdefghij")}, 1),
        ({"a": "a" * 10 + "b" * 15, "b": "b" * 25}, None),
        ({"a": "ab" * 12 + "b", "b": "ab" * 12 + "a"}, None),
    ],
)
def test_labels_in_another_order_are_told_from_plain_confusion(answers, accuracy):
    assert in_another_order(answered(answers), True) == (accuracy and pytest.approx(accuracy))


def test_guesses_hardly_ever_pass_for_another_order():
    generator, classes = np.random.default_rng(0), list("abcdefgh")
    guesses = (answered({one: generator.choice(classes, 4) for one in classes}) for _ in range(60))
    assert sum(in_another_order(rows, True) is not None for rows in guesses) <= 1


def test_a_column_of_folds_is_a_split_whose_held_out_part_must_be_named(tmp_path):
    answers = {f"{'ab'[at % 2]}/{at}.png": (at % 2, at % 2 if at < 20 else 0) for at in range(60)}
    (tmp_path / "m.csv").write_text("image,fold\n" + "".join(f"{at}.png,{at // 20}\n" for at in range(60)))
    arguments = plant(tmp_path / "in", answers), [reader(name, at, ["a", "b"]) for at, name in enumerate("AB")]
    done = camboard.run_batch(*arguments, tmp_path / "out", metadata=tmp_path / "m.csv")
    assert "It is not known which of the splits" in " ".join(done.findings)
    camboard.run_batch(*arguments, tmp_path / "out", metadata=tmp_path / "m.csv", split="1")
    assert findings_in(tmp_path / "out")["keep"] == "A"


def test_images_without_a_value_are_a_group_of_their_own():
    rows = pd.DataFrame({"site": ["a"] * 45 + ["b"] * 15 + [None] * 30, "correct": [True] * 45 + [False] * 45})
    rows = rows.assign(image=range(90), label="x", label_title="x", prediction_label="x")
    assert worst_group(rows, ["site"]) == WeakGroup("site", "(empty)", 0, 30, 45 / 60)


def test_a_regression_names_its_worst_group_but_none_by_chance():
    rows = pd.DataFrame({"site": [*"abc"] * 20, "image": range(60), "error": np.random.default_rng(0).random(60)})
    assert group_furthest_off(rows, ["site"]) is None
    rows.loc[rows["site"] == "b", "error"] += 3
    assert group_furthest_off(rows, ["site"]) == (
        "site",
        "b",
        pytest.approx(3.5, abs=0.2),
        pytest.approx(0.5, abs=0.2),
    )
