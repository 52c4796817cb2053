"""A layer's methods that need more than a formula: most run the model again, on changed inputs or activations.

Each function takes a `MethodContext` and returns an `Attribution`. The notation is that of `formulas.py`: A is the
activation and g its gradient, both (channels, height, width), and the map is the sum over channels of w * A. The
target's value is y. Inputs are made a batch at a time, so that memory does not grow with the number of channels.
"""

from dataclasses import replace

import numpy as np

from camboard.data.geometry import project
from camboard.data.masks import Masks
from camboard.data.prediction import probabilities
from camboard.data.targets import ClassTarget, FunctionTarget
from camboard.errors import InputError
from camboard.methods.formulas import eigencam, gradcam, gradcam_plus_plus
from camboard.methods.method import Attribution, MethodContext, weighted
from camboard.util.arrays import Array, cast_like_input

SMOOTH_SAMPLES = 8
SMOOTH_NOISE = 0.1  # the noise's standard deviation, as a share of the input's range
FINER_RIVALS = 3
FINER_STRENGTH = 0.6  # the share of the rivals' score that is taken away


def smooth_gradcam_plus_plus(context: MethodContext) -> Attribution:
    """Smooth Grad-CAM++ steadies a noisy gradient by averaging it over noisy copies of the input.

        w[k] = sum(relu(m1[k]) * m2[k] / (2 * m2[k] + m3[k] * sum(relu(A[k]))))

    Here m1, m2 and m3 are the averages of g, its square and its cube over `SMOOTH_SAMPLES` copies, each of which
    costs a forward and a backward pass. A is the clean input's. The weights are (channels,), and the map has the
    layer's (height, width).

    Omeiza et al., "Smooth Grad-CAM++: An Enhanced Inference Level Visualization Technique for Deep Convolutional Neural
    Network Models", 2019, arXiv:1908.01224.
    """
    generator = np.random.default_rng(context.seed)
    input_range = float(np.ptp(context.input_tensor))
    moments = np.zeros((3, *context.activation.shape))
    for sample in range(SMOOTH_SAMPLES):
        context.progress("Smooth Grad-CAM++", sample / SMOOTH_SAMPLES)
        noise = generator.standard_normal(context.input_tensor.shape) * SMOOTH_NOISE * input_range
        noisy = cast_like_input(context.input_tensor, context.input_tensor + noise)
        capture = context.model.capture(context.values.with_tensor(noisy), [context.layer], [context.target])[0]
        gradient = capture.gradients[context.layer.name].astype(np.float64)
        moments += np.stack([gradient, gradient**2, gradient**3]) / SMOOTH_SAMPLES
    denominator = 2 * moments[1] + moments[2] * np.maximum(context.activation, 0).sum((1, 2), keepdims=True)
    # A negative m3 can bring the denominator to zero, and one position would then outweigh all others.
    denominator = np.maximum(denominator, moments[1])
    alpha = moments[1] / np.where(denominator == 0, 1, denominator)
    return weighted((alpha * np.maximum(moments[0], 0)).sum((1, 2)), context.activation)


def finercam(context: MethodContext) -> Attribution:
    """Finer-CAM shows why the model chose this class and not its rivals, the classes whose logits are nearest.

        w = Grad-CAM's weights for y - FINER_STRENGTH * (the average of the rivals' y)

    It costs one forward pass, and a backward pass for each of the `FINER_RIVALS` rivals. The weights are (channels,),
    and the map has the layer's (height, width).

    Zhang et al., "Finer-CAM: Spotting the Difference Reveals Finer Details for Visual Explanation", 2025,
    arXiv:2501.11309.
    """
    logits, own = context.capture.prediction.logits, context.target
    if not isinstance(own, ClassTarget):
        raise InputError("Finer-CAM sets a class against its rivals, so it needs a classifier's classes.")
    nearest = [index for index in np.argsort(np.abs(logits - logits[own.index]), kind="stable") if index != own.index]
    rivals = [replace(own, index=int(index)) for index in nearest[:FINER_RIVALS]]
    layer = context.layer.name
    against = np.mean([capture.gradients[layer] for capture in context.captures([layer], rivals)], 0)
    return weighted(gradcam(context.activation, context.gradient - FINER_STRENGTH * against), context.activation)


def scorecam(context: MethodContext) -> Attribution:
    """Score-CAM makes a map without gradients, by showing the model only what each channel highlights.

        w = the softmax over k of y(input * mask[k])

    Here mask[k] is A[k], enlarged to the input's size and scaled to run from 0 to 1. It costs a forward pass per
    channel. The weights are (channels,), and the map has the layer's (height, width). If y is a probability, each
    weight is its share of their sum, and if it is a value or a cosine, its share of their excess over the least.

    Wang et al., "Score-CAM: Score-Weighted Visual Explanations for Convolutional Neural Networks", 2019,
    arXiv:1910.01279.
    """
    # Constant channels all give the same empty mask, so one pass serves them.
    constant = np.ptp(context.activation, axis=(1, 2)) == 0
    distinct = np.flatnonzero(~constant).tolist() + np.flatnonzero(constant)[:1].tolist()
    masks = Masks.over(
        context.activation[distinct], context.layer.input_window, *context.input_tensor.shape[1:]
    ).stretched()
    predictions = context.model.predict_masked(context.values, masks)
    found = context.target_values("Score-CAM", predictions, len(distinct))
    scores = np.full(len(constant), found[-1])  # if any channel is constant, the last mask is the empty one
    scores[distinct] = found
    # A function's unit is unknown. It is taken for a logit, as pytorch-grad-cam takes it, unless it stays so small.
    is_function = isinstance(context.target, FunctionTarget)
    if context.target.scale == "logit" or (is_function and np.abs(scores).max() > 1):
        return weighted(probabilities(scores, independent=False), context.activation)
    # A softmax of probabilities or cosines would weigh all channels nearly alike, and one of ages would keep only one.
    gains = scores if context.target.scale == "probability" else scores - scores.min()
    return weighted(gains / (gains.sum() or 1), context.activation)


def ablationcam(context: MethodContext) -> Attribution:
    """Ablation-CAM gives each channel a causal weight: how much the target drops when that channel is switched off.

        w[k] = (y - y with A[k] set to 0) / |y|

    It divides by |y| and not by y, so that a negative score cannot flip the map. What follows the layer runs once per
    channel. The weights are (channels,), and the map has the layer's (height, width).

    Desai and Ramaswamy, "Ablation-CAM: Visual Explanations for Deep Convolutional Network via Gradient-free
    Localization", WACV 2020.
    """

    def switch_off(maps: Array, channel: int) -> None:
        maps[channel : channel + 1] = 0

    # The edit past the last channel changes nothing, and gives the score by the same arithmetic as the rest.
    count = len(context.activation) + 1
    scores = context.target_values("Ablation-CAM", context.partial_pass.predict_edited(count, switch_off), count)
    return weighted((scores[-1] - scores[:-1]) / (abs(scores[-1]) or 1), context.activation)


def guided_gradcam(context: MethodContext) -> Attribution:
    """Guided Grad-CAM shows the edges and fine detail inside the region that Grad-CAM picks.

        map = (the guided gradient at the input, summed over colours) * (relu(Grad-CAM's map), enlarged)

    The guided gradient comes from one more pass, in which each ReLU lets only positive gradients back through, so it
    works only for ReLU networks. The map has the input's (height, width). The weights are Grad-CAM's, (channels,).

    Selvaraju et al., "Grad-CAM: Visual Explanations from Deep Networks via Gradient-based Localization", 2016,
    arXiv:1610.02391. Guided backpropagation is from Springenberg et al., "Striving for Simplicity: The All
    Convolutional Net", 2014, arXiv:1412.6806.
    """
    coarse = weighted(gradcam(context.activation, context.gradient), context.activation)
    guided = context.model.guided_gradient(context.values, context.target).sum(0)
    fine = guided * context.enlarged(np.maximum(coarse.map, 0))
    return Attribution(fine.astype(np.float32), coarse.channel_weights)


def refinecam(context: MethodContext) -> Attribution:
    """RefineCAM keeps a shallow layer's detail only where all deeper stages agree that the class is.

        map = the product, over this layer and each deeper stage, of relu(Grad-CAM++'s map) scaled to run from 0 to 1

    The deeper maps are enlarged to this layer's (height, width). At the deepest stage it is Grad-CAM++, scaled. It
    costs one more pass if the study lacks a deeper stage. The weights are Grad-CAM++'s at this layer, (channels,).

    "How to Evaluate and Refine your CAM", 2026, arXiv:2605.14641.
    """
    structure, layer = context.structure, context.layer
    own = weighted(gradcam_plus_plus(context.activation, context.gradient), context.activation)
    later = {one.name for one in structure.layers[structure.layers.index(layer) + 1 :]}
    # Parallel branches do not follow one another, and each knows only its own part of the score.
    deeper = [] if structure.parallel else [stage for stage in structure.stages if stage in later]
    if any(structure[stage].seen_at != layer.seen_at for stage in deeper):
        raise InputError("The model moves or warps the image after this layer, so its deeper maps do not lie over it.")
    product = _from_0_to_1(own.map)
    for capture in context.captures(deeper, [context.target]) if deeper else ():
        for stage in (stage for stage in deeper if capture.gradients[stage].any()):
            activation, window = capture.activations[stage], structure[stage].window.inside(layer.window)
            coarse = weighted(gradcam_plus_plus(activation, capture.gradients[stage]), activation).map
            product = product * np.nan_to_num(project(_from_0_to_1(coarse), window, product.shape[::-1]))
    return Attribution(product, own.channel_weights)


def _from_0_to_1(values: Array) -> Array:
    positive = np.maximum(values, 0)
    return np.asarray((positive - positive.min()) / (np.ptp(positive) or 1), np.float32)


def eigengradcam(context: MethodContext) -> Attribution:
    """EigenGrad-CAM shows the main pattern in what the layer contributes to the class, which Eigen-CAM ignores.

        map = the first principal component of g * A, whose positions are the samples and whose channels the features

    A component's sign is arbitrary, so it is chosen to agree with HiResCAM's map, the sum over channels of g * A. It
    runs no further pass. The map has the layer's (height, width), and its mean is 0.

    The name and the formula are those of `EigenGradCAM` in the pytorch-grad-cam library. No paper is devoted to it.
    """
    parts = context.gradient * context.activation
    centred = parts - parts.mean((1, 2), keepdims=True)
    component = weighted(eigencam(centred, np.empty(0)), centred).map
    return Attribution(component if (component * centred.sum(0)).sum() >= 0 else -component)
