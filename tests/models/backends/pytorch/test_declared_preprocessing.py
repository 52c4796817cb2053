"""A live model gets the preprocessing that its library declares for it."""

import pytest
import torchvision
import transformers

import camboard
from camboard.data.images import load_photo
from camboard.models.recipe import Recipe
from tests.helpers.nets import RESNET, assert_close

pytestmark = pytest.mark.usefixtures("in_own_folder")


@pytest.mark.parametrize("name", ["efficientnet_v2_s", "efficientnet_b2", "inception_v3"])
def test_a_live_torchvision_model_gets_its_own_size_and_mean(photo, name):
    options = {"init_weights": False} if name == "inception_v3" else {}
    given = Recipe.of(torchvision.models.get_model(name, num_classes=2, **options)).build().prepare(load_photo(photo))
    usual = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    assert (given.tensor.shape[1], given.preprocess.steps.mean) == (usual.crop_size[0], tuple(usual.mean))


@pytest.mark.parametrize(
    "processor",
    [
        lambda size: transformers.EfficientNetImageProcessor(size=size, image_std=[0.48, 0.47, 0.47]),
        lambda size: transformers.ViTImageProcessor(size=size, rescale_factor=1 / 127.5),
        lambda size: transformers.MobileViTImageProcessor(size={"shortest_edge": 32}, crop_size=size),
    ],
)
def test_a_hugging_face_model_gets_what_its_processor_gives(photo, processor):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    transformers.ResNetForImageClassification(config).save_pretrained("saved")
    (processor := processor({"height": 32, "width": 32})).save_pretrained("saved")
    image = photo.resize((32, 32))
    given = camboard.compare(image, [transformers.ResNetForImageClassification.from_pretrained("saved")]).cell().input
    assert_close(given.tensor, processor(images=image, return_tensors="pt")["pixel_values"][0].numpy())


def test_a_timm_model_in_hugging_faces_wrapper(photo):
    wrapped = transformers.AutoModelForImageClassification.from_pretrained(RESNET.replace(":", "/"))
    theirs, ours = (camboard.compare(photo, [model]).cell() for model in (wrapped, RESNET))
    assert theirs.label == ours.label
    assert_close(theirs.map, ours.map, 1e-3)
