"""An input carries its own axis order and other inputs, so no input can change what another one gets."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import camboard
from camboard.data.images import load_photo
from camboard.data.input_values import InputValues, batches_of
from camboard.data.targets import ClassTarget
from camboard.explain.explainer import Explainer
from camboard.explain.method_cells import cells_of
from camboard.models.backends.pytorch.backend import TorchBackend
from camboard.models.backends.wiring import Wiring
from camboard.util.cache import default_cache
from tests.helpers.nets import Tiny, assert_close, gradcam_by_hand, settled, to_tensor

CLASS = 2


class TakesAnyOrder(Tiny):
    """Takes its channels at either end, mirrors the colours if they come last, and scales the image by a number."""

    def forward(self, x, gain=1.0):
        return super().forward(gain * (x if x.shape[1] == 3 else x.permute(0, 3, 1, 2).flip(1)))


def by_width(image):
    """The image's width decides the axis order and the other input. All photos of a test have the same pixels."""
    x = to_tensor(image)
    x = x.permute(1, 2, 0) if image.width % 2 else x
    return (x, torch.tensor(image.width / 20)) if image.width > 61 else x


def expected(image):
    x = to_tensor(image)
    gain = image.width / 20 if image.width > 61 else 1
    return gradcam_by_hand(settled(Tiny()), gain * (x.flip(0) if image.width % 2 else x), CLASS)


def gradcam(model, model_input, cache=None):
    return next(cells_of(Explainer(model, model_input, cache), ["deep"], ["gradcam"], [ClassTarget(CLASS)])).map


@pytest.fixture
def images(photo):
    return [photo.resize((width, 40)) for width in range(60, 68)]


@pytest.fixture
def model():
    return camboard.model((settled(TakesAnyOrder()), by_width)).build()


def test_eight_threads_that_share_a_model_each_get_their_own_map(model, images, request):
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-5)
    all_prepared = threading.Barrier(len(images), timeout=60)

    def maps_of(image):
        maps = []
        for _ in range(5):
            model_input = model.prepare(load_photo(image))
            all_prepared.wait()  # so the latest `prepare` is another thread's for all but one
            maps.append(gradcam(model, model_input))
        return maps

    with ThreadPoolExecutor(len(images)) as pool:
        for image, maps in zip(images, list(pool.map(maps_of, images)), strict=True):
            for found in maps:
                assert_close(found, expected(image))


def test_one_comparison_may_mix_orders_and_other_inputs(images):
    result = camboard.compare(images, (settled(TakesAnyOrder()), by_width), "deep", classes=CLASS)
    for image, cell in zip(images, result.cells, strict=True):
        assert_close(cell.map, expected(image))


def test_the_cache_tells_apart_the_same_values_in_two_orders(model, photo):
    first = model.prepare(load_photo(photo.resize((60, 40))))
    last = first.with_values(InputValues(first.tensor, "channels last"))
    x = torch.tensor(first.tensor)
    assert_close(gradcam(model, first, default_cache()), gradcam_by_hand(settled(Tiny()), x, CLASS))
    assert_close(gradcam(model, last, default_cache()), gradcam_by_hand(settled(Tiny()), x.flip(0), CLASS))


def test_a_preprocess_that_writes_into_one_tensor_does_not_change_its_earlier_inputs(images):
    gain = torch.zeros(())

    def preprocess(image):
        return to_tensor(image), gain.fill_(image.width / 20)

    model = camboard.model((settled(TakesAnyOrder()), preprocess)).build()
    earlier, _ = (model.prepare(load_photo(image)) for image in (images[2], images[4]))
    assert_close(gradcam(model, earlier), expected(images[2]))


def test_only_inputs_of_one_form_with_the_same_other_inputs_share_a_batch(model, images):
    plain, turned, with_gain, with_another = (model.prepare(load_photo(images[at])).values for at in (0, 1, 2, 4))
    batches = batches_of([plain, plain, plain, turned, with_gain, with_gain, with_another], 2)
    assert list(map(len, batches)) == [2, 1, 1, 2, 1]


@pytest.mark.parametrize("order", ["channels first", "channels last"])
def test_a_backend_runs_an_input_with_three_axes_of_space(order):
    class Volumes(nn.Sequential):
        def forward(self, x):
            return super().forward(x if order == "channels first" else x.movedim(-1, 1))

    layers = nn.Conv3d(2, 4, 3), nn.AdaptiveAvgPool3d(1), nn.Flatten()
    backend = TorchBackend(settled(Volumes(*layers)))
    volume = np.random.default_rng(0).random((2, 5, 6, 7), np.float32)
    with backend.wired(Wiring()), backend.running(as_given=False):
        logits = backend.run(InputValues(volume, order).batch()).logits
    assert_close(logits, nn.Sequential(*layers)(torch.tensor(volume)[None]).detach().numpy())
