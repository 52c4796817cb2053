"""The methods that read a vision transformer's attention. They choose no layer, so a model gets one map of each.

Here A is a block's attention matrix, whose row i says how much token i takes from each of the tokens. Each map has a
value for each patch, (height, width).
"""

from dataclasses import replace

import cv2
import numpy as np

from camboard.data.geometry import WHOLE, resized
from camboard.data.targets import SimilarityTarget
from camboard.errors import InputError
from camboard.methods.method import Attribution, MethodContext
from camboard.util.arrays import Array

_ANY_IMAGE = "a photo"
_LEAST_DETAIL = 0.01  # a standard deviation, as a share of the input's range


def rollout(context: MethodContext) -> Attribution:
    """Attention rollout shows from which patches information flows to the head. It ignores the class.

        map = the row that the head reads, of the product over blocks of (A averaged over heads + I) / 2

    The identity I stands for the skip connection. The row is the class token's, or else the head's own mixture of rows.

    Abnar and Zuidema, "Quantifying Attention Flow in Transformers", 2020, arXiv:2005.00928.
    """
    attention = context.model.attention(context.values)
    flow = attention.read
    for matrix in reversed(attention.blocks):
        flow = (np.einsum("q,qt->t", flow, matrix) + flow) / 2
    return Attribution(attention.on_patches(flow))


def legrad(context: MethodContext) -> Attribution:
    """LeGrad shows the patches that would raise the target if they were attended to more.

        map = the mean over blocks, heads and rows of relu(the gradient of y[block] with respect to that block's A)

    Here y[block] is the target when the model's head is given the mean of that block's tokens. It costs a pass for each
    block. As in the paper, the map's least value is then taken away.

    Bousselham et al., "LeGrad: An Explainability Method for Vision Transformers via Feature Formation Sensitivity",
    2024, arXiv:2404.03214.
    """
    attention = context.model.attention(context.values)
    gradients = context.reporting("LeGrad", attention.early_exit_gradients(context.target), len(attention.blocks))
    values = attention.on_patches(np.mean([np.maximum(one, 0).mean((0, 1)) for one in gradients], 0))
    return Attribution(values - values.min())


def patch_scores(context: MethodContext) -> Attribution:
    """Patch scores show the patches that score best by themselves, in a model whose head pools by attention.

        map = y(each patch's token alone through the head), less its mean, averaged over 3 × 3 patches

    Some patches match anything. So for a text, the logit of "a photo" is taken from y, and for a reference, the
    likeness to a blank image. A patch of one flat colour counts as 0, since the model keeps a summary of the whole
    picture there. Gradients fail on such a head: it gathers the picture from a few tokens, anywhere.
    """
    structure, target, model = context.structure, context.target, context.model
    if not structure.pools_by_attention:
        raise InputError("Patch scores need a transformer whose head pools by attention, as SigLIP's does.")
    layer = structure[structure.stages[-1]]
    each_token = model.partial_pass(context.values, layer).predict_each_token()
    predictions = list(context.reporting("Patch scores", each_token, layer.layout.shape[0]))
    scores = np.array([target.value(prediction) for prediction in predictions])
    if isinstance(target, SimilarityTarget):
        blank = context.values.with_tensor(np.zeros_like(context.input_tensor))
        plain = model.predict(blank) if target.reference else model.embed_text(_ANY_IMAGE)
        neutral = replace(target, embedding=tuple(plain.vector.tolist()))
        scores -= [neutral.value(prediction) for prediction in predictions]
    laid_out = replace(layer.layout, shape=(len(scores), 1)).maps(scores[None, :, None])[0, 0]
    counts = np.ones(laid_out.shape, bool)
    if layer.window == WHOLE and not layer.seen_at:
        counts = _has_detail(context.input_tensor, *laid_out.shape)
    centred = np.where(counts, laid_out - laid_out[counts].mean(), 0) if counts.any() else np.zeros_like(laid_out)
    return Attribution(cv2.blur(centred.astype(np.float32), (3, 3), borderType=cv2.BORDER_CONSTANT))


def _has_detail(tensor: Array, rows: int, columns: int) -> Array:
    """For each patch of a (channels, height, width) input, whether its pixels vary."""
    scaled = (tensor - tensor.mean()) / (np.ptp(tensor) or 1)
    variances = [resized(one**2, rows, columns) - resized(one, rows, columns) ** 2 for one in scaled]
    return np.asarray(np.max(variances, 0) > _LEAST_DETAIL**2)
