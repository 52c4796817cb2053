"""Methods that run the model again. Inputs are made a batch at a time, so memory does not grow with the channels."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from camboard.data.masks import Masks
from camboard.data.prediction import Prediction, probabilities
from camboard.methods.formulas import gradcam
from camboard.methods.method import Attribution, MethodContext, weighted
from camboard.util.arrays import Array, in_type_of

SMOOTH_SAMPLES = 8
SMOOTH_NOISE = 0.1  # of the input's range
FINER_RIVALS = 3
FINER_STRENGTH = 0.6


def smooth_gradcam_plus_plus(context: MethodContext) -> Attribution:
    """Grad-CAM++ with the gradient's first three powers each averaged over noisy copies of the input."""
    generator = np.random.default_rng(context.seed)
    moments = np.zeros((3, *context.activation.shape))
    for sample in range(SMOOTH_SAMPLES):
        context.progress("Smooth Grad-CAM++", sample / SMOOTH_SAMPLES)
        noise = (
            generator.standard_normal(context.input_tensor.shape) * SMOOTH_NOISE * float(np.ptp(context.input_tensor))
        )
        noisy = in_type_of(context.input_tensor, context.input_tensor + noise)
        capture = context.model.capture(noisy, [context.layer], [context.target])[0]
        positive = np.maximum(capture.gradients[context.layer.name], 0).astype(np.float64)
        moments += np.stack([positive, positive**2, positive**3]) / SMOOTH_SAMPLES
    denominator = 2 * moments[1] + moments[2] * np.maximum(context.activation, 0).sum((1, 2), keepdims=True)
    alpha = moments[1] / np.where(denominator == 0, 1, denominator)
    return weighted((alpha * moments[0]).sum((1, 2)), context.activation)


def finercam(context: MethodContext) -> Attribution:
    """Grad-CAM of the class's score less a share of its rivals': the classes whose logits are nearest."""
    logits, own = context.capture.prediction.logits, context.target.as_class()
    nearest = [index for index in np.argsort(np.abs(logits - logits[own.index]), kind="stable") if index != own.index]
    rivals = [replace(own, index=int(index)) for index in nearest[:FINER_RIVALS]]
    against = np.mean([capture.gradients[context.layer.name] for capture in context.captures_of(rivals)], 0)
    return weighted(gradcam(context.activation, context.gradient - FINER_STRENGTH * against), context.activation)


def scorecam(context: MethodContext) -> Attribution:
    """A softmax over channels of the class's score when the input is masked by each channel."""
    # Constant channels all give the same empty mask, so one pass serves them.
    constant = np.ptp(context.activation, axis=(1, 2)) == 0
    distinct = np.flatnonzero(~constant).tolist() + np.flatnonzero(constant)[:1].tolist()
    masks = Masks.over(context.activation[distinct], context.layer.window, *context.input_tensor.shape[1:]).stretched()
    found = _target_values(
        context, "Score-CAM", context.model.predict_masked(context.input_tensor, masks), len(distinct)
    )
    scores = np.full(len(constant), found[-1])
    scores[distinct] = found
    return weighted(probabilities(scores, independent=False), context.activation)


def ablationcam(context: MethodContext) -> Attribution:
    """The drop in the score when a channel is zeroed, over |score|, so that a negative score cannot flip the map."""

    def switch_off(maps: Array, channel: int) -> None:
        maps[channel : channel + 1] = 0

    # The edit past the last channel changes nothing, and gives the score by the same arithmetic as the rest.
    count = len(context.activation) + 1
    scores = _target_values(context, "Ablation-CAM", context.partial_pass.predict_edited(count, switch_off), count)
    return weighted((scores[-1] - scores[:-1]) / (abs(scores[-1]) or 1), context.activation)


def guided_gradcam(context: MethodContext) -> Attribution:
    """Guided backpropagation, summed over colours, times the enlarged Grad-CAM. It has the input's size."""
    coarse = weighted(gradcam(context.activation, context.gradient), context.activation)
    guided = context.model.guided_gradient(context.input_tensor, context.target).sum(0)
    fine = guided * context.enlarged(np.maximum(coarse.map, 0))
    return Attribution(fine.astype(np.float32), coarse.channel_weights)


def _target_values(context: MethodContext, task: str, predictions: Iterable[Prediction], count: int) -> Array:
    """The target's value in each of `count` predictions, with progress reported as they arrive."""
    values = np.empty(count)
    for at, prediction in enumerate(predictions):
        if at % 16 == 0:
            context.progress(task, at / count)
        values[at] = context.target.value(prediction)
    return values
