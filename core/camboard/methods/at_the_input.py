"""The methods that change the input and watch the target. They look at no layer, so a model gets one map of each.

Here x is the preprocessed input, (channels, height, width), and y the target's value. Each map is (height, width).
"""

import itertools
from collections.abc import Iterator

import numpy as np

from camboard.data.geometry import Frame
from camboard.data.masks import Masks
from camboard.methods.method import Attribution, MethodContext
from camboard.util.arrays import Array

FIRST_STEPS, MOST_STEPS = 32, 512
COMPLETENESS = 0.05  # how far the map's sum may be from the target's change, as a share of that change
SMOOTHGRAD_SAMPLES = 50
SMOOTHGRAD_NOISE = 0.15  # the noise's standard deviation, as a share of the input's range
OCCLUSION_SQUARES, OCCLUSION_WINDOW = 14, 3  # squares along a side of the input, and of the window
RISE_MASKS = 2000
RISE_SQUARES = 7  # along a side of the input
_MASKS_PER_SHIFT = 20


def integrated_gradients(context: MethodContext) -> Attribution:
    """Integrated Gradients shares out the target's rise, from an all-zero input to this one, among the pixels.

        map = the sum over colours of x * (the integral over a from 0 to 1 of the gradient at a * x)

    The exact map sums to y(x) - y(0). The steps are doubled, from `FIRST_STEPS`, until the sum is within `COMPLETENESS`
    of that. If `MOST_STEPS` are not enough, the map gets a caveat. A step costs a forward and a backward pass.

    Sundararajan et al., "Axiomatic Attribution for Deep Networks", 2017, arXiv:1703.01365.
    """
    image, model, target = context.input_tensor, context.model, context.target
    zeros = context.values.with_tensor(np.zeros_like(image))
    change = target.value(context.capture.prediction) - target.value(model.predict(zeros))
    if not np.isfinite(change):
        return Attribution(np.full(image.shape[1:], np.nan, np.float32))
    # The score rises most steeply near zero, so the steps are even in t, where a = t² and da = 2t dt. The trapezoid
    # rule then gives t = 0 no weight, and each doubling adds only the points between those that are known.
    total, steps, points = np.zeros(image.shape), FIRST_STEPS, np.arange(1, FIRST_STEPS + 1) / FIRST_STEPS
    while True:
        gradients = model.input_gradients(context.values, (image * t**2 for t in points), target)
        task = f"Integrated Gradients, {steps} steps"
        for t, gradient in zip(points, context.reporting(task, gradients, len(points)), strict=True):
            total += gradient * (1 if t == 1 else 2 * t)
        values = (total * image / steps).sum(0).astype(np.float32)
        if not abs(values.sum() - change) > COMPLETENESS * abs(change):  # a NaN ends it too
            return Attribution(values)
        if steps == MOST_STEPS:
            return Attribution(
                values,
                caveat=f"Integrated Gradients did not converge in {steps} steps: the map sums to {values.sum():.3g}, "
                f"which is not within {COMPLETENESS:.0%} of the score's change of {change:.3g}.",
            )
        steps *= 2
        points = np.arange(1, steps, 2) / steps


def smoothgrad(context: MethodContext) -> Attribution:
    """SmoothGrad shows the pixels to which the target is most sensitive, without the speckle of a single gradient.

        map = the sum over colours of |the mean gradient over noisy copies of x|

    Each of the `SMOOTHGRAD_SAMPLES` copies costs a forward and a backward pass. The map is never negative.

    Smilkov et al., "SmoothGrad: removing noise by adding noise", 2017, arXiv:1706.03825.
    """
    image, generator = context.input_tensor, np.random.default_rng(context.seed)
    deviation = SMOOTHGRAD_NOISE * float(np.ptp(image))
    noisy = (image + deviation * generator.standard_normal(image.shape, np.float32) for _ in range(SMOOTHGRAD_SAMPLES))
    gradients = context.model.input_gradients(context.values, noisy, context.target)
    total = sum(context.reporting("SmoothGrad", gradients, SMOOTHGRAD_SAMPLES))
    return Attribution((np.abs(total).sum(0) / SMOOTHGRAD_SAMPLES).astype(np.float32))


def occlusion(context: MethodContext) -> Attribution:
    """Occlusion slides a blank window over the input, and shows where it costs the target most.

        map = for each pixel, the mean of y(x) - y(x with the window set to 0) over the windows that cover it

    At 224 pixels the window has a side of 48 and moves by 16, which makes 144 forward passes.

    Zeiler and Fergus, "Visualizing and Understanding Convolutional Networks", 2013, arXiv:1311.2901.
    """
    (down, rows), (across, columns) = map(_squares_and_windows, context.input_tensor.shape[1:])
    covered = (rows[:, None, :, None] * columns[:, None, :]).reshape(-1, rows.shape[1], columns.shape[1])
    # The last mask hides nothing, and gives the score by the same arithmetic as the rest.
    masks = Masks(np.concatenate([1 - covered, np.ones_like(covered[:1])]), down, across.T)
    predictions = context.model.predict_masked(context.values, masks)
    scores = context.target_values("Occlusion", predictions, len(masks.coarse))
    by_square = np.einsum("w,wrc->rc", scores[-1] - scores[:-1], covered) / covered.sum(0)
    return Attribution((down @ by_square @ across.T).astype(np.float32))


def _squares_and_windows(pixels: int) -> tuple[Array, Array]:
    """Along one axis, as 0 or 1: each pixel's square, (pixels, squares), and each window's, (windows, squares)."""
    squares = min(OCCLUSION_SQUARES, pixels)
    window, identity = min(OCCLUSION_WINDOW, squares), np.eye(squares, dtype=np.float32)
    windows = np.stack([identity[start : start + window].sum(0) for start in range(squares - window + 1)])
    return identity[np.arange(pixels) * squares // pixels], windows


def rise(context: MethodContext) -> Attribution:
    """RISE shows the model many random halves of the input, and finds the places that go with a high target.

        map = the mean over masks M of (y(x * M) - the mean of those y) * M, divided by 0.5

    Each mask keeps half of 7 × 7 squares at random, and is enlarged smoothly and shifted. The paper does not take the
    mean away. Doing so removes a constant and most of the noise, so `RISE_MASKS` forward passes are enough.

    Petsiuk et al., "RISE: Randomized Input Sampling for Explanation of Black-box Models", 2018, arXiv:1806.07421.
    """
    image = context.input_tensor
    stacks = list(rise_masks(context.seed, *image.shape[1:]))
    predictions = itertools.chain.from_iterable(context.model.predict_masked(context.values, masks) for masks in stacks)
    scores = context.target_values("RISE", predictions, RISE_MASKS)
    excess = (scores - scores.mean()).reshape(len(stacks), -1)
    total = sum(
        masks.down @ np.einsum("m,mrc->rc", own, masks.coarse) @ masks.across
        for masks, own in zip(stacks, excess, strict=True)
    )
    return Attribution(np.asarray(total / (0.5 * RISE_MASKS), np.float32))


def rise_masks(seed: int, height: int, width: int) -> Iterator[Masks]:
    """RISE's masks, in stacks that share a shift. Each comes with its opposite, so that all places are shown alike."""
    generator, side = np.random.default_rng(seed), 1 + 1 / RISE_SQUARES
    for _ in range(RISE_MASKS // _MASKS_PER_SHIFT):
        kept = generator.random((_MASKS_PER_SHIFT // 2, RISE_SQUARES, RISE_SQUARES)) < 0.5
        left, top = -generator.random(2) / RISE_SQUARES
        coarse = np.concatenate([kept, ~kept]).astype(np.float32)
        yield Masks.over(coarse, Frame(left, top, left + side, top + side), height, width)
