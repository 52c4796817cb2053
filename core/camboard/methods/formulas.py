"""The methods that need only a layer's activation and its gradient, and so never run the model again.

Each function takes the activation A and the gradient g of the target with respect to A. Both have the shape (channels,
height, width). It returns weights w, and the map is the sum over channels of w * A, of shape (height, width).

In the formulas, A[k] is channel k, `sum` and `mean` run over a channel's positions, and relu(x) is max(x, 0). The
examples have one channel of 1 × 2 positions unless they say otherwise. An arXiv paper's year is its first version's.
"""

import numpy as np
from threadpoolctl import ThreadpoolController

from camboard.util.arrays import Array

# NumPy's BLAS threads keep spinning after their work, which halves the speed of the model's next pass.
_BLAS = ThreadpoolController()
_ROUNDING_SHARE = 1e-6  # mean gradients below this share of the largest gradient are only rounding error


def gradcam(activation: Array, gradient: Array) -> Array:
    """Grad-CAM, the default, shows which regions of a deep layer count for the class.

        w[k] = mean(g[k])

    It returns one weight per channel, (channels,).

    Selvaraju et al., "Grad-CAM: Visual Explanations from Deep Networks via Gradient-based Localization", 2016,
    arXiv:1610.02391.

    >>> gradcam(np.ones((1, 1, 2)), np.array([[[1.0, 3.0]]]))
    array([2.])
    """
    weights = gradient.mean((1, 2))
    # Just before an instance norm the gradient averages to exactly zero. Its rounding error, once scaled for
    # drawing, would look like a real map.
    return weights * 0 if np.abs(weights).max() < _ROUNDING_SHARE * gradient.max() else weights


def gradcam_plus_plus(activation: Array, gradient: Array) -> Array:
    """Grad-CAM++ is meant for an image with several objects of one class, of which Grad-CAM may show only some.

        w[k] = sum(relu(g[k]) / (2 + relu(g[k]) * sum(relu(A[k]))))

    It returns one weight per channel, (channels,). The paper multiplies relu(g) by g² / (2g² + g³ sum(A)). That cancels
    to 1 / (2 + g sum(A)), which needs no epsilon. The paper assumes that A is never negative. Summing relu(A) keeps
    the denominator positive for signed activations too.

    Chattopadhyay et al., "Grad-CAM++: Improved Visual Explanations for Deep Convolutional Networks", 2017,
    arXiv:1710.11063.

    >>> gradcam_plus_plus(np.ones((1, 1, 2)), np.array([[[1.0, -3.0]]]))  # 1 / (2 + 1 * 2), and 0 for the negative one
    array([0.25])
    """
    positive = np.maximum(gradient, 0)
    denominator = positive * np.maximum(activation, 0).sum((1, 2), keepdims=True)
    denominator += 2
    return np.divide(positive, denominator, out=denominator).sum((1, 2))


def xgradcam(activation: Array, gradient: Array) -> Array:
    """XGrad-CAM is Grad-CAM in which the gradient counts for more where the channel is more active.

        w[k] = sum(g[k] * A[k]) / sum(A[k])

    It returns one weight per channel, (channels,), which is 0 for a channel that sums to 0. It suits activations that
    are never negative: signed ones can sum to nearly 0, which makes the weight erratic.

    Fu et al., "Axiom-based Grad-CAM: Towards Accurate Visualization and Explanation of CNNs", 2020, arXiv:2008.02312.

    >>> xgradcam(np.array([[[3.0, 1.0]]]), np.array([[[1.0, 5.0]]]))  # (1 * 3 + 5 * 1) / (3 + 1)
    array([2.])
    """
    total = activation.sum((1, 2))
    return np.einsum("chw,chw->c", gradient, activation) / np.where(total == 0, np.inf, total)


def hirescam(activation: Array, gradient: Array) -> Array:
    """HiResCAM shows what the model used at each position, because it does not average the gradient.

        w = g

    It returns one weight per element, (channels, height, width). It suits heads without global pooling. Just before
    global average pooling and a linear head, it equals Grad-CAM.

    Draelos and Carin, "Use HiResCAM instead of Grad-CAM for faithful explanations of convolutional neural networks",
    2020, arXiv:2011.08891.

    >>> hirescam(np.ones((1, 1, 2)), np.array([[[1.0, -3.0]]])).tolist()
    [[[1.0, -3.0]]]
    """
    return gradient


def layercam(activation: Array, gradient: Array) -> Array:
    """LayerCAM gives detail at shallow layers, where one weight for a whole channel says too little.

        w = relu(g)

    It returns one weight per element, (channels, height, width).

    Jiang et al., "LayerCAM: Exploring Hierarchical Class Activation Maps for Localization", IEEE Transactions on Image
    Processing, 2021, doi:10.1109/TIP.2021.3089943.

    >>> layercam(np.ones((1, 1, 2)), np.array([[[1.0, -3.0]]])).tolist()
    [[[1.0, 0.0]]]
    """
    return np.maximum(gradient, 0)


def elementwise(activation: Array, gradient: Array) -> Array:
    """Grad-CAM ElementWise shows all that counts for the class, with nothing cancelled by what counts against it.

        w = g where g and A have the same sign, and 0 elsewhere, so that w * A = relu(g * A)

    It returns one weight per element, (channels, height, width).

    The name and the formula are those of `GradCAMElementWise` in the pytorch-grad-cam library. No paper is devoted to
    it. The library's contributor took the idea from Pillai and Pirsiavash, "Explainable Models with Consistent
    Interpretations", AAAI 2021.

    >>> activation = np.array([[[2.0, -1.0]]])
    >>> elementwise(activation, np.array([[[3.0, 4.0]]])).tolist()
    [[[3.0, 0.0]]]
    """
    same_sign = (gradient > 0) == (activation > 0)
    return gradient * same_sign  # unlike np.where, a product keeps a NaN, so that the cell can report it


@_BLAS.wrap(limits=1, user_api="blas")
def attendedcam(activation: Array, gradient: Array) -> Array:
    """Attended CAM weighs Grad-CAM's map by how much each position is used. It is camboard's own, for transformers.

        map = Grad-CAM's map * u / mean(u), with u = the sum over channels of relu(g * A)

    A class token attends to few patches. Grad-CAM averages the gradient, and so lights any patch that resembles the
    class. u alone lights whatever is attended to, such as an empty corner. Their product needs both.
    """
    use = np.maximum(gradient * activation, 0).sum(0)
    return np.asarray(gradient.mean((1, 2), keepdims=True) * (use / (use.mean() or 1)))


def eigencam(activation: Array, gradient: Array) -> Array:
    """Eigen-CAM shows what the layer responds to most. It does not use the gradient, so it ignores the class.

        w = the first left singular vector of A, taken as a (channels, positions) matrix

    It returns one weight per channel, (channels,), or NaN for all if A is not finite. As in the paper, A is not
    centred first. A singular vector's sign is arbitrary, so it is chosen to make sum(map³) at least 0, which makes the
    map's strongest positions positive.

    Muhammad and Yeasin, "Eigen-CAM: Class Activation Map using Principal Components", 2020, arXiv:2008.00299.

    >>> two_channels = np.array([[[3.0, 6.0]], [[4.0, 8.0]]])  # one pattern, at strengths of 3 and 4
    >>> eigencam(two_channels, np.empty(0)).round(3)
    array([0.6, 0.8])
    """
    matrix = activation.reshape(len(activation), -1).astype(np.float64)
    if not np.isfinite(matrix).all():
        return np.full(len(matrix), np.nan)
    # The smaller of the two Gram matrices gives the same vector as a full SVD, far sooner.
    if matrix.shape[0] <= matrix.shape[1]:
        direction = np.linalg.eigh(matrix @ matrix.T)[1][:, -1]
    else:
        direction = matrix @ np.linalg.eigh(matrix.T @ matrix)[1][:, -1]
        direction /= np.linalg.norm(direction) or 1
    return direction if np.sum((direction @ matrix) ** 3) >= 0 else -direction
