"""Refits a linear layer so that it gives an image and its edited twin the same, right answer.

Classes without images would lose their answers to the refitted ones. So each gets stand-ins: real features, moved the
shortest likely way until the old layer answers with that class.
"""

from dataclasses import dataclass

import numpy as np

from camboard.util.arrays import Array

_TWIN_WEIGHT = 0.3  # of the squared gap between the logits of twins, against the cross-entropy
STIFFNESSES = (0.5, 0.05, 0.005, 0.0002)  # weights of the squared change of the weights; the last fits best
_OTHERS_WEIGHT = 1.0  # of all the stand-ins together, against all the images
_COPIES = 4  # the mean number of like images that are kept in one fold
_SPREAD = 10  # the length that the features are scaled to, around their mean
_MOST_STEPS, _MOST_STAND_INS, _MOVES = 300, 1200, 60


@dataclass(frozen=True)
class Twins:
    """Images and their edited twins, as a model's last layer sees them."""

    features: Array  # (rows, features)
    classes: Array  # each row's true class
    originals: Array  # for each row, the row of the image as it is in the folder


def logits_of(features: Array, matrix: Array, bias: Array | None) -> Array:
    """A logit for each class. A layer with one output stands for two classes."""
    logits = features @ matrix.T + (0 if bias is None else bias)
    return np.hstack([np.zeros_like(logits), logits]) if len(matrix) == 1 else logits


def stand_ins(matrix: Array, bias: Array | None, twins: Twins, seed: int) -> Array:
    """Features for the classes that have no images. Each leads by anything up to what a real answer does."""
    real, lacking = twins.features, np.setdiff1d(np.arange(len(matrix)), twins.classes)
    wanted = lacking.repeat(np.clip(_MOST_STAND_INS // max(1, len(lacking)), 1, 100))
    generator, leads = np.random.default_rng(seed), np.diff(np.sort(logits_of(real, matrix, bias))[:, -2:])
    features = real[generator.integers(len(real), size=len(wanted))]
    lead = generator.uniform(0.1, 1, len(wanted)) * np.quantile(leads, 0.3)
    centred, rows = real - real.mean(0), np.arange(len(wanted))
    variances = real.var(0) + 0.3 * real.var(0).mean()  # A feature may vary only in the classes that are lacking.
    for _ in range(_MOVES if len(wanted) else 0):
        logits = logits_of(features, matrix, bias)
        own, logits[rows, wanted] = logits[rows, wanted], -np.inf
        towards = matrix[wanted] - matrix[logits.argmax(1)]
        # The features' covariance, of which few images show little beyond each one's own variance.
        step = 0.3 * (towards @ centred.T) @ centred / len(real) + 0.7 * towards * variances
        needed = np.maximum(0, logits.max(1) + lead - own) / np.maximum((step * towards).sum(1), 1e-12)
        features = np.maximum(features + needed[:, None] * step, 0 if real.min() >= 0 else -np.inf)
    return np.asarray(features[np.isin(logits_of(features, matrix, bias).argmax(1), lacking)])


def refitted(
    matrix: Array, bias: Array | None, twins: Twins, used: Array, others: Array, stiffness: float
) -> tuple[Array, Array | None]:
    """New weights from the `used` rows. Those of a class without rows stay, and the `others` are its stand-ins."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax, logsumexp

    rows = np.flatnonzero(used)
    real, originals = twins.features[rows], np.searchsorted(rows, twins.originals[rows])
    present, classes, counts = np.unique(twins.classes[rows], return_inverse=True, return_counts=True)
    features, count = np.vstack([real, others]), len(present)
    # One more column stands for all the classes that stay.
    logits = logits_of(features, matrix, bias)
    staying = np.hstack([np.delete(logits, present, 1), np.full((len(logits), 1), -1e9)])
    before = np.hstack([logits[:, present], logsumexp(staying, 1, keepdims=True)])
    truths = np.arange(len(features)), np.append(classes, np.full(len(others), count))
    weights = np.append(1 / counts[classes] / count, np.full(len(others), _OTHERS_WEIGHT / max(1, len(others))))
    free = slice(count - 1 if len(matrix) == 1 else 0, count)
    centre = real.mean(0) * (bias is not None)
    scale = np.sqrt(real.var(0).sum()) / _SPREAD or 1
    inputs = np.hstack([(features - centre) / scale, np.full((len(features), 1), _SPREAD * (bias is not None))])

    def loss(flat: Array) -> tuple[float, Array]:
        change, logits = flat.reshape(-1, inputs.shape[1]), before.copy()
        logits[:, free] += inputs @ change.T
        slope = np.exp(logs := log_softmax(logits, 1))
        slope[truths] -= 1
        slope *= weights[:, None]
        gaps = logits[: len(real), :count] - logits[originals, :count]
        gaps -= gaps.mean(1, keepdims=True)
        pull = 2 * _TWIN_WEIGHT * gaps * weights[: len(real), None]
        slope[: len(real), :count] += pull
        np.subtract.at(slope[:, :count], originals, pull)
        value = -weights @ logs[truths] + (pull * gaps).sum() / 2 + stiffness * (change**2).sum()
        return float(value), (slope[:, free].T @ inputs + 2 * stiffness * change).ravel()

    changed = [0] if len(matrix) == 1 else present
    start = np.zeros(len(changed) * inputs.shape[1])
    change = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _MOST_STEPS}).x
    change, matrix = change.reshape(len(changed), -1), matrix.copy()
    matrix[changed] += change[:, :-1] / scale
    if bias is not None:
        bias = bias.copy()
        bias[changed] += _SPREAD * change[:, -1] - change[:, :-1] @ centre / scale
    return matrix, bias


def folds_of(twins: Twins, count: int) -> Array:
    """Each row's fold. A refit must not be judged on a copy of an image that it has seen.

    So each image goes with the few that are most like it, as augmented copies are, and a fold is one run of the files,
    as the frames of a video are.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    folds = np.zeros(len(twins.classes), int)
    for own in (np.unique(twins.originals[twins.classes == one]) for one in set(twins.classes)):
        means = np.stack([twins.features[twins.originals == one].mean(0) for one in own])
        clusters = (
            fcluster(linkage(means, "ward"), max(count, len(own) // _COPIES), "maxclust") if own[1:].size else [0]
        )
        middles = [np.median(np.flatnonzero(np.equal(clusters, one))) + one / 1000 for one in clusters]
        folds[own] = np.searchsorted(np.sort(middles), middles) * count // len(own)
    return folds[twins.originals]
