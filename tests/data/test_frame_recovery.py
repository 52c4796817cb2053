"""Which part of a photo a user's preprocess keeps, found once for all photos or for one alone."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps
from torchvision import transforms

from camboard.data.images import load_photo
from camboard.models.inputs.given import GivenPreprocess

SIZES = [(451, 300), (200, 333), (840, 420), (256, 256)]


def counting(step, calls):
    def preprocess(image):
        calls.append(image.size)
        return transforms.ToTensor()(step(image))

    return GivenPreprocess(preprocess, 3, "channels first", None)


def centred(width, height, across, down):
    return 0.5 - across / width / 2, 0.5 - down / height / 2, 0.5 + across / width / 2, 0.5 + down / height / 2


@pytest.mark.parametrize(
    ("step", "truth"),
    [
        (transforms.Resize((224, 160)), lambda w, h: (0, 0, 1, 1)),
        (
            transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)]),
            lambda w, h: centred(w, h, 0.875 * min(w, h), 0.875 * min(w, h)),
        ),
        (lambda image: ImageOps.pad(image, (224, 224)), lambda w, h: centred(w, h, max(w, h), max(w, h))),
        (
            lambda image: ImageOps.pad(image, (224, 224), centering=(0, 0)),
            lambda w, h: (0, 0, max(w, h) / w, max(w, h) / h),
        ),
    ],
)
def test_a_usual_preprocess_is_measured_once_for_photos_of_all_sizes(photo, step, truth):
    preprocess = counting(step, calls := [])
    for at, size in enumerate(SIZES):
        calls.clear()
        assert preprocess.prepare(load_photo(photo.resize(size))).frame.box((1, 1)) == pytest.approx(
            truth(*size), abs=0.02
        )
        assert len(calls) == 1 or at == 0


@pytest.mark.parametrize("is_smooth", [False, True])
def test_a_photo_that_breaks_the_rule_is_measured_by_itself(photo, is_smooth):
    def trims_wide_photos(image):
        return (image.crop((0, 0, 0.93 * image.width, image.height)) if image.width > 800 else image).resize((224, 224))

    ramp = Image.fromarray(np.add.outer(np.arange(100), np.arange(150)).astype(np.uint8)).convert("RGB")
    preprocess, image = counting(trims_wide_photos, []), ramp if is_smooth else photo
    frames = [preprocess.prepare(load_photo(image.resize(size, Image.Resampling.BILINEAR))).frame for size in SIZES]
    assert [frame.right for frame in frames] == pytest.approx([1, 1, 0.93, 1], abs=0.01)


def test_only_torchvisions_own_steps_may_run_in_threads():
    def is_safe(*steps):
        return GivenPreprocess(transforms.Compose(steps), 3, "channels first", None).is_thread_safe

    assert is_safe(transforms.Resize(8), transforms.ToTensor())
    assert not is_safe(transforms.ToTensor(), transforms.Lambda(torch.neg))
    assert not is_safe(transforms.Compose([np.asarray]))


@pytest.mark.parametrize("is_a_disc", [False, True])
def test_a_black_border_that_the_preprocess_trims_is_left_out(photo, is_a_disc):
    image = Image.new("RGB", (400, 300))
    if is_a_disc:  # as smooth as a retina, so that the whole photo fits it well enough by brightness
        ImageDraw.Draw(image).ellipse((60, 10, 339, 289), (180, 90, 40))
    else:
        image.paste(photo.resize((360, 280)), (20, 10))
    frame = counting(lambda one: one.crop(one.getbbox()).resize((224, 224)), []).prepare(load_photo(image)).frame
    assert frame.box(image.size) == pytest.approx(image.getbbox(), abs=4)
