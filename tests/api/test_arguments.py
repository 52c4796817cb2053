"""The Python interface with what people have in a notebook: tensors, modules, datasets and colour maps."""

import matplotlib
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets, transforms

import camboard
from camboard import InputError
from camboard.samples import sample
from tests.helpers.nets import RESNET, assert_close, embedder, gradcam_by_hand, tiny, to_tensor


@pytest.fixture
def batch(photo):
    """Its values are closer together than 8 bits can tell."""
    return torch.stack([to_tensor(photo.rotate(50 * at)) for at in range(4)]) / 400 + 3


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.numpy(), lambda x: x.double().requires_grad_(), list])
def test_a_tensor_is_the_input_as_it_stands(batch, form):
    model, labels = tiny()[0], torch.tensor([0, 3, 1, 3])
    result = camboard.compare(form(batch), model, model.deep, classes=labels)
    assert [cell.class_index for cell in result.cells] == labels.tolist()
    for cell, x, label in zip(result.cells, batch, labels, strict=True):
        assert np.array_equal(cell.input.tensor, x.numpy())
        assert_close(cell.map, gradcam_by_hand(model, x, label))


def test_a_study_of_tensors_replays_exactly(batch, tmp_path):
    model = tiny()[0]
    camboard.save(camboard.compare(batch, model, classes=torch.tensor([0, 3, 1, 3])), tmp_path / "out")
    again = camboard.replay(tmp_path / "out", [model])
    assert ({check.detail for check in again.checks}, again.differences) == ({"identical"}, [])
    camboard.save(again, tmp_path / "again")
    assert (tmp_path / "again/replay.json").exists()


def test_a_reference_may_be_a_tensor(batch):
    model = embedder()
    expected = torch.cosine_similarity(model(batch[:1]).flatten(1), model(-batch[1:2]).flatten(1)).item()
    assert camboard.compare(batch[0], model, like=-batch[1]).cell().value == pytest.approx(expected, abs=1e-6)


def test_a_keras_model_takes_its_own_order(batch):
    import keras

    model = keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            keras.layers.Conv2D(4, 3),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(3),
        ]
    )
    inputs = batch.permute(0, 2, 3, 1).numpy()
    result = camboard.compare(inputs, model, model.layers[0], classes=2)
    assert [cell.value for cell in result.cells] == pytest.approx(np.asarray(model(inputs))[:, 2].tolist(), abs=1e-5)
    with pytest.raises(InputError, match=r"takes \(height, width, 3\)"):
        camboard.compare(batch, model)


def test_integers_are_a_photo(photo):
    expected = camboard.compare(photo, tiny()).cell().map
    for image in (np.asarray(photo), np.asarray(photo)[None], torch.from_numpy(np.array(photo)).permute(2, 0, 1)):
        assert np.array_equal(camboard.compare(image, tiny()).cell().map, expected)


def test_a_tensor_is_pictured_in_its_colours_and_a_forgotten_normalisation_is_noticed():
    image = sample("coffee").image.resize((224, 224))
    plain = transforms.ToTensor()(image)
    normalised = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(plain)
    for tensor, noticed in ((normalised, False), (plain, True), (plain * 255, True)):
        result = camboard.compare(tensor, RESNET, "last")
        assert np.array_equal(result.study.photo.image, image)
        assert any("on another scale" in notice for notice in result.notices) == noticed
    for model in (tiny(), camboard.model(tiny()[0], preprocess="symmetric")):
        assert "values from -1 to 1" in camboard.compare(plain, model).notices[0]
    faint = image.point(lambda level: level // 5 + 100)
    normalised = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(transforms.ToTensor()(faint))
    assert np.array_equal(camboard.compare(normalised, tiny()[0]).study.photo.image, faint)


def test_a_module_is_a_layer_of_its_own_model_only(photo):
    first, second = tiny(), tiny()
    result = camboard.compare(photo, {"a": first, "b": second}, [first[0].inner, second[0].stem])
    assert [(cell.model, cell.layer) for cell in result.cells] == [("a", "inner"), ("b", "stem")]
    assert result.cell(layer=second[0].stem) is result.cell("b", "last") is result.cells[1]


def test_functions_from_one_line_get_names_of_their_own(photo):
    result = camboard.compare(photo, tiny(), "last", target=[lambda output, at=at: output[at] for at in range(3)])
    assert len({cell.label for cell in result.cells}) == 3


def test_the_heatmap_has_the_images_size_and_is_zero_outside_a_crop(photo):
    cell = camboard.compare(photo, RESNET, "last").cell()
    enlarged = nn.functional.interpolate(torch.tensor(cell.map).relu()[None, None], (300, 600), mode="bilinear")[0, 0]
    assert cell.heatmap.dtype == np.float32
    assert_close(cell.heatmap, (enlarged / enlarged.max()).numpy(), 1e-3)
    cropped = camboard.compare(photo, RESNET, "last", crop=True).cell().heatmap
    assert (cropped.shape, cropped.max(), cropped[:, :150].max()) == ((300, 600), 1, 0)
    with pytest.raises(InputError, match="no known place"):
        camboard.compare(photo, (tiny()[0], lambda image: to_tensor(image).flip(2))).cell().heatmap  # noqa: B018


@pytest.mark.parametrize(
    "colours", ["turbo", matplotlib.colors.LinearSegmentedColormap.from_list("", ["navy", "gold"])]
)
def test_any_matplotlib_colour_map_is_drawn_and_replayed(photo, colours, tmp_path):
    result = camboard.compare(photo, tiny(), "last", classes=1)
    drawn = np.asarray(camboard.picture(result.cell(), view="matrix", colour_map=colours), int).reshape(-1, 3)
    hottest = np.array(matplotlib.colormaps.get_cmap(colours)(1.0)[:3]) * 255
    assert np.abs(drawn - hottest).max(1).min() <= 1
    camboard.save(result, tmp_path, colour_map=colours)
    assert camboard.replay(tmp_path, [tiny()]).matches


def test_every_result_prints_briefly_shows_itself_and_gives_a_table(batch, tmp_path):
    model = tiny()[0]
    result = camboard.compare(batch, {"<b>": model})
    camboard.save(result, tmp_path / "study")
    outcomes = {
        result: 8,
        camboard.assess(batch[:1], model, classes=1, layers="last"): 1,
        camboard.diagnose(batch[0], model, 2, class_=1): 5,
    }
    others = [camboard.replay(tmp_path / "study", [model]), camboard.run_batch(batch, model, tmp_path / "batch")]
    for outcome, rows in [*outcomes.items(), *((outcome, 8) for outcome in others)]:
        assert len(repr(outcome)) < 700
        assert len(outcome.to_dataframe()) == rows
        assert "<b>" not in outcome._repr_html_().replace('<div class="cb-clear"><b>', "").replace('untested"><b>', "")
    assert result._repr_html_().count("<img") == 12
    for part in (result.cells, result.runs, result.study, result.cell().capture, camboard.model(model)):
        assert len(repr(part)) < 900


BAD_CALLS = {
    "Give at least one image": lambda photo: camboard.compare([], tiny()),
    "not a NoneType": lambda photo: camboard.compare(None, tiny()),
    "as `classes`": lambda photo: camboard.compare([torch.zeros(2, 3, 32, 32), torch.tensor([0, 1])], tiny()),
    "NaN": lambda photo: camboard.compare(torch.full((3, 32, 32), torch.nan), tiny()),
    r"takes \(3, height, width\)": lambda photo: camboard.compare(np.asarray(photo) / 255, tiny()),
    "four axes": lambda photo: camboard.compare(torch.zeros(1, 2, 3, 32, 32), tiny()),
    "no part of the models": lambda photo: camboard.compare(photo, tiny(), nn.Conv2d(1, 1, 1)),
    "A layer is a name": lambda photo: camboard.compare(photo, tiny(), 4),
    "`methods` takes text": lambda photo: camboard.compare(photo, tiny(), methods=[dict]),
    "whole number": lambda photo: camboard.compare(photo, tiny(), classes=torch.tensor([0.3, 0.7])),
    "one-hot": lambda photo: camboard.compare([photo, photo], tiny(), classes=np.eye(5)[:2]),
    "has 2 for 3 images": lambda photo: camboard.compare([photo] * 3, tiny(), classes=torch.tensor([0, 2])),
    "would be left out": lambda photo: camboard.compare(to_tensor(photo), (tiny()[0], transforms.Normalize(0, 2))),
    "given one PIL image": lambda photo: camboard.compare(photo, (tiny()[0], transforms.Normalize(0, 2))),
    "`seed`": lambda photo: camboard.compare(photo, tiny(), seed="1"),
    "one image, not 2": lambda photo: camboard.assess([photo, photo], tiny()),
    "`runs`": lambda photo: camboard.diagnose(photo, tiny, "3"),
    "`study` takes a path": lambda photo: camboard.replay(None),
    "`save` takes": lambda photo: camboard.save([], "out"),
    "`picture` takes": lambda photo: camboard.picture(camboard.compare(photo, tiny())),
    "Did you mean 'viridis'": lambda photo: camboard.figure(camboard.compare(photo, tiny()), colour_map="virdis"),
    "opacity": lambda photo: camboard.picture(camboard.compare(photo, tiny()).cell(), opacity=3),
    "`labels` takes": lambda photo: camboard.model(tiny(), labels=5),
    "can be read twice": lambda photo: camboard.run_batch(iter([photo]), tiny(), "out"),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_raises_input_error(photo, message):
    with pytest.raises(InputError, match=message):
        BAD_CALLS[message](photo)


def test_an_unknown_keyword_is_an_error(photo):
    with pytest.raises(TypeError, match="cmap"):
        camboard.picture(camboard.compare(photo, tiny()).cell(), cmap="jet")


def test_a_dataset_gives_the_rows_of_its_folder(photo, tmp_path):
    for at in range(6):
        (folder := tmp_path / "images" / "abc"[at % 3]).mkdir(parents=True, exist_ok=True)
        photo.rotate(40 * at).save(folder / f"{at}.png")
    dataset = datasets.ImageFolder(tmp_path / "images", to_tensor)
    models = [camboard.model(tiny(classes=3), labels=dataset.class_to_idx), tiny(classes=3)]
    expected = camboard.run_batch(tmp_path / "images", models, tmp_path / "folder", layers="last").to_dataframe()
    table = camboard.run_batch(dataset, models, tmp_path / "dataset", layers="last").to_dataframe()
    assert table[["image", "label", "class"]].equals(expected[["image", "label", "class"]])
    assert table["value"].tolist() == pytest.approx(expected["value"].tolist(), abs=1e-5)
    assert table["correct"].tolist() == (table["prediction"] == table["label"].map("abc".index)).tolist()
    assert "not on this machine" not in (tmp_path / "dataset/report.html").read_text()
    assert camboard.run_batch(dataset, models, tmp_path / "dataset", layers="last").resumed == 6
    dataset.transform = lambda image: to_tensor(image) + torch.rand(1)
    with pytest.raises(InputError, match="other images each time"):
        camboard.run_batch(dataset, models, tmp_path / "random")


def test_a_shuffled_loader_keeps_each_label_with_its_image(batch, tmp_path):
    model, inputs = tiny()[0], (batch - 3) * 400
    loader = DataLoader(TensorDataset(inputs, torch.arange(4)), batch_size=3, shuffle=True)
    table = camboard.run_batch(loader, model, tmp_path, layers="last", classes=1).to_dataframe().sort_values("label")
    assert table["value"].tolist() == pytest.approx(model(inputs)[:, 1].tolist(), abs=1e-5)
    pair = camboard.run_batch((inputs, torch.arange(4)), model, tmp_path / "pair", layers="last").to_dataframe()
    assert pair["label"].tolist() == table["label"].tolist()


def test_a_transform_without_to_tensor_is_told_so(photo):
    with pytest.raises(camboard.InputError, match="End it with ToTensor"):
        camboard.compare(photo, (tiny()[0], lambda image: image.resize((32, 32))))
