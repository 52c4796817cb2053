"""Models that take several inputs, or an input that is no RGB picture."""

import albumentations
import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch import nn

import camboard
from camboard import InputError
from tests.helpers.explaining import assert_equals_autograd, explain
from tests.helpers.nets import Tiny, Wrapped, assert_close, settled, tiny, to_tensor


def test_of_two_pictures_the_one_that_changes_with_the_photo_is_explained(photo):
    class Siamese(Tiny):
        def forward(self, fixed, image):
            return self.head(self.features(image)) * fixed.mean()

    cell = camboard.compare(
        photo, [(settled(Siamese()), lambda image: (torch.ones(3, 64, 64), to_tensor(image)))]
    ).cell()
    assert_equals_autograd(cell, tiny()[0], lambda out: out[0].max())


class WithAge(Tiny):
    def forward(self, image, age):
        return self.head(self.features(image) * age)


class OfOneDict(WithAge):
    def forward(self, batch):
        return super().forward(batch["scan"], batch["age"])


AGE = torch.linspace(-1, 2, 10)


@pytest.mark.parametrize(
    ("kind", "preprocess"),
    [
        (WithAge, lambda image: (to_tensor(image), AGE)),
        (WithAge, lambda image: {"age": AGE[None].numpy(), "image": to_tensor(image)[None], "id": "a"}),
        (OfOneDict, lambda image: {"age": AGE, "scan": to_tensor(image)}),
    ],
)
def test_other_inputs_are_held_as_given(photo, kind, preprocess):
    methods = ["gradcam", "scorecam", "ablationcam"]
    cells = camboard.compare(photo, [(settled(kind()), preprocess)], "deep", methods, 1).cells
    plain = Wrapped(lambda _, features: plain.net.head(features * AGE))
    for cell, twin in zip(
        cells, explain(photo, plain, layers="net.deep", methods=methods, classes=1).cells, strict=True
    ):
        assert_close(cell.map, twin.map, 1e-3)


def test_a_random_other_input_is_the_preprocessings_fault(photo):
    model = settled(WithAge()), lambda image: (to_tensor(image), torch.randn(10))
    assert [cause.kind for cause in camboard.diagnose(photo, model, runs=4).causes] == ["input"]


def test_an_albumentations_pipeline_serves_as_preprocessing(photo):
    pipeline = albumentations.Compose([albumentations.Resize(32, 32), albumentations.Normalize()])
    cell = camboard.compare(photo, [camboard.model(model := tiny()[0], preprocess=pipeline)], classes=1).cell()
    assert np.array_equal(cell.input.tensor, pipeline(image=np.asarray(photo))["image"].transpose(2, 0, 1))
    assert_equals_autograd(cell, model, lambda out: out[0, 1])


@pytest.mark.parametrize("preprocess", ["unit,size=32", torchvision.transforms.ToTensor()])
@pytest.mark.parametrize("name", ["a.png", "a.npy"])
def test_a_fourth_channel_reaches_the_model_and_the_study(photo, tmp_path, preprocess, name):
    bands = np.dstack([photo.resize((32, 32)), photo.convert("L").resize((32, 32)).rotate(90)])
    np.save(tmp_path / "a.npy", bands)
    Image.fromarray(bands).save(tmp_path / "a.png")
    model = camboard.model(settled(Tiny(channels=4)), preprocess=preprocess)
    result = camboard.compare(tmp_path / name, [model])
    assert_close(result.cell().input.tensor, bands.transpose(2, 0, 1) / 255)
    camboard.save(result, tmp_path / "out")
    assert camboard.replay(tmp_path / "out", [model]).matches


def test_a_conv1d_gives_a_strip_along_time(photo):
    layers = nn.Conv1d(40, 16, 3, padding=1), nn.ReLU(), nn.Conv1d(16, 16, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool1d(1)
    model = settled(nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 2)))
    cells = camboard.compare(photo, [(model, lambda image: to_tensor(image, (128, 40))[0])], ["0", "2"]).cells
    assert [cell.map.shape for cell in cells] == [(1, 128), (1, 64)]


def test_a_3d_model_is_refused(photo):
    with pytest.raises(InputError, match="3-D model"):
        explain(photo, nn.Sequential(nn.Conv3d(3, 4, 3), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(4, 2)))
