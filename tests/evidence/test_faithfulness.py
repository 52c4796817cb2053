"""The tests that hide pixels, against a plain loop and an independent implementation."""

import cv2
import numpy as np
import pytest
import torch
from scipy import stats

import camboard
from camboard.data.images import load_photo
from camboard.data.targets import ClassTarget
from camboard.evidence.faithfulness import FaithfulnessTest
from camboard.evidence.imputation import imputed
from camboard.explain.explainer import Explainer
from tests.helpers.nets import tiny, to_tensor


def test_faithfulness_against_a_plain_loop(photo):
    model, size = tiny()[0], (28, 28)
    built = camboard.model((model, lambda image: to_tensor(image, size))).build()
    values = np.random.default_rng(0).random(size, np.float32)
    test = FaithfulnessTest(Explainer(built, built.prepare(load_photo(photo))), ClassTarget(2))
    found = test.measure(values)

    def chance(input_tensor):
        return model(torch.tensor(input_tensor)[None]).softmax(1)[0, 2].item()

    x = to_tensor(photo, size).numpy()
    grey = np.ones_like(x) * x.mean((1, 2), keepdims=True)
    blurred = np.stack([cv2.GaussianBlur(np.ascontiguousarray(plane), (0, 0), 28 / 22) for plane in x])
    order = np.argsort(-values.ravel())
    for step in range(11):
        deleted, inserted = x.copy(), blurred.copy()
        for row, column in (divmod(at, 28) for at in order[: int(np.ceil(78.4 * step - 1e-9))]):
            deleted[:, row, column], inserted[:, row, column] = grey[:, row, column], x[:, row, column]
        assert (found.deletion[step], found.insertion[step]) == pytest.approx(
            (chance(deleted), chance(inserted)), rel=1e-4
        )
    weighted = chance(grey + values / values.max() * (x - grey))
    assert (found.drop, found.increase) == pytest.approx(
        (max(0, 1 - weighted / chance(x)), float(weighted > chance(x))), abs=1e-4
    )
    costs = []
    for row, column in np.ndindex(7, 7):
        hidden, square = x.copy(), np.s_[:, 4 * row : 4 * row + 4, 4 * column : 4 * column + 4]
        hidden[square] = grey[square]
        costs.append(chance(x) - chance(hidden))
    assert test.occlusion(values) == pytest.approx(
        stats.spearmanr(costs, values.reshape(7, 4, 7, 4).mean((1, 3)).ravel())[0], abs=0.01
    )


def test_imputation_equals_grad_cams_road(photo):
    from pytorch_grad_cam.metrics.road import NoisyLinearImputer

    image = to_tensor(photo, (40, 56))
    hidden = cv2.resize(np.random.default_rng(0).random((5, 7)), image.shape[:0:-1]) > 0.45
    theirs = NoisyLinearImputer(noise=0)(image, torch.tensor(~hidden)).numpy()
    assert np.abs(theirs - image.numpy()).max() > 0.2
    assert np.abs(imputed(image.numpy(), hidden, noise=0) - theirs).max() < 3e-3
    assert (imputed(image.numpy(), hidden) - theirs)[:, hidden].std() == pytest.approx(
        NoisyLinearImputer().noise, rel=0.1
    )
