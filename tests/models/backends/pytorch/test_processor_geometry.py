"""A Hugging Face model sees the part of the photo that its processor would show it."""

from dataclasses import astuple

import numpy as np
import pytest
import transformers

import camboard
from tests.helpers.nets import assert_close

pytestmark = pytest.mark.usefixtures("in_own_folder")
TRUNK = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "layer_type": "basic"}
SQUARE = {"height": 64, "width": 64}


def saved(model, processor):
    model.save_pretrained("saved")
    processor.save_pretrained("saved")
    return type(model).from_pretrained("saved")


def test_a_processor_that_pads_keeps_its_padding_and_its_mask(photo):
    sizes = {"layers": 1, "ffn_dim": 32, "attention_heads": 2}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    trunk = transformers.ResNetConfig(**TRUNK, out_features=["stage1"])
    config = transformers.DetrConfig(backbone_config=trunk, d_model=32, num_queries=3, init_std=0.3, **sizes)
    processor = transformers.DetrImageProcessor(size={"max_height": 64, "max_width": 64}, pad_size=SQUARE)
    model = saved(transformers.DetrForObjectDetection(config), processor)
    result, theirs = camboard.compare(photo, [model]), processor(images=photo, return_tensors="pt")
    cell = result.cell()
    assert_close(cell.input.tensor, theirs["pixel_values"][0].numpy())
    assert astuple(cell.frame) == pytest.approx((0, 0, 1, photo.width / photo.height), abs=0.02)
    masked, unmasked = (
        model(**given).logits.detach().numpy().ravel() for given in (theirs, {"pixel_values": theirs["pixel_values"]})
    )
    assert not np.allclose(masked, unmasked, atol=1e-3)
    assert_close(cell.capture.prediction.logits, masked)
    assert any("padding" in notice for notice in result.notices)


@pytest.mark.parametrize(
    ("processor", "share"),
    [
        (lambda: transformers.CLIPImageProcessor(size={"shortest_edge": 64}, crop_size=SQUARE), 1),
        (lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 64}, crop_pct=0.8), 0.8),
        (lambda: transformers.BitImageProcessor(size={"shortest_edge": 256}, crop_size=224), 0.875),
        (lambda: transformers.MobileViTImageProcessor(size={"shortest_edge": 288}, crop_size=256), 256 / 288),
        (lambda: transformers.DeiTImageProcessor(), 0.875),
        (lambda: transformers.ViTImageProcessor(size=SQUARE), 1),
    ],
)
def test_the_crop_is_the_processors_own(photo, processor, share):
    model = saved(
        transformers.ResNetForImageClassification(transformers.ResNetConfig(**TRUNK)), processor := processor()
    )
    image = photo.resize((300, 300))
    given = camboard.compare(image, [model], crop=True).cell().input
    assert given.preprocess.steps.crop_share == pytest.approx(share)
    assert np.abs(given.tensor - processor(images=image, return_tensors="pt")["pixel_values"][0].numpy()).mean() < 0.01
