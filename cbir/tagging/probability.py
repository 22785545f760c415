"""From a method's signals to calibrated probabilities, and from those to labels."""

import numpy as np

from cbir.tagging.linear import sigmoid
from etree.jit import Array

_EDGE = 0.005
_PRIOR_STRENGTH = 2.0  # With few examples, the signals are taken at their word.
_MOST_PAIRS = 2_000_000


def _terms(signals: Array, frequencies: Array) -> Array:
    """Return each signal and its log-odds, then the label's log frequency and a constant."""
    common = np.stack([np.log(frequencies + 1e-6), np.ones_like(frequencies)], axis=1)
    odds = np.log((signals + _EDGE) / (1 - signals + _EDGE))
    return np.concatenate(
        [odds, signals, np.broadcast_to(common, (*signals.shape[:2], 2))], axis=2, dtype=np.float32
    )


def fit_calibration(signals: Array, truth: Array, frequencies: Array) -> Array:
    """Fit one logistic curve, shared by all labels and rising in every signal, to held-out signals."""
    from scipy.optimize import minimize

    n_signals = signals.shape[2]
    step = signals[..., 0].size // _MOST_PAIRS + 1
    terms = _terms(signals[::step], frequencies).reshape(-1, 2 * n_signals + 2)
    outcomes = truth[::step].ravel()
    start = np.concatenate([np.full(n_signals, 1 / n_signals), np.zeros(n_signals + 2)])

    def loss(weights: Array) -> tuple[float, Array]:
        log_odds, drift = terms @ weights.astype(np.float32), weights - start
        value = (np.log1p(np.exp(-np.abs(log_odds))) + log_odds.clip(min=0) - outcomes * log_odds).sum(
            dtype=np.float64
        )
        gradient = (sigmoid(log_odds) - outcomes) @ terms
        return value + _PRIOR_STRENGTH * drift @ drift / 2, gradient + _PRIOR_STRENGTH * drift

    bounds = [(0.05, None)] * n_signals + [(0, None)] * n_signals + [(None, None)] * 2
    return np.asarray(minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-6}).x, np.float32)


def calibrated(signals: Array, frequencies: Array, weights: Array) -> Array:
    """Return (n_vectors, n_labels) probabilities."""
    # The terms take several times the signals' room, which counts with thousands of labels.
    parts = np.array_split(signals, signals[..., 0].size // _MOST_PAIRS + 1)
    return np.concatenate([sigmoid(_terms(part, frequencies) @ weights) for part in parts])


def top_labels(probabilities: Array, count: int) -> Array:
    """Mask each image's most probable labels."""
    chosen = np.zeros(probabilities.shape, bool)
    np.put_along_axis(chosen, np.argsort(-probabilities, axis=1, kind="stable")[:, :count], True, axis=1)
    return chosen


def per_image_f1(chosen: Array, truth: Array) -> float:
    """Return the mean F1 of the images that have true labels."""
    sizes = truth.sum(axis=1)
    scores = 2 * (chosen & (truth > 0)).sum(axis=1) / np.maximum(chosen.sum(axis=1) + sizes, 1)
    return float(scores[sizes > 0].mean()) if sizes.any() else 0.0


def tune_threshold(probabilities: Array, truth: Array) -> float:
    """Return the threshold with the best per-image F1; of equals, the one nearest 0.5."""
    first = top_labels(probabilities, 1)
    options = sorted(np.arange(1, 38) / 50, key=lambda option: abs(option - 0.5))
    return float(max(options, key=lambda option: per_image_f1(first | (probabilities >= option), truth)))


def choose(rule: str, probabilities: Array, from_image: Array, tuned: Array, cardinality: float) -> Array:
    """Mask the labels that a rule keeps. `from_image` leaves the captions out; `tuned` is per image."""
    if rule == "fixed":
        return probabilities > 0.5
    if rule == "cardinality":
        return top_labels(probabilities.reshape(1, -1), round(cardinality * len(probabilities))).reshape(
            probabilities.shape
        )
    first = top_labels(probabilities, 1)
    if rule == "fallback":
        sure = from_image > 0.5
        return np.where(sure.any(axis=1, keepdims=True), sure, first)
    return first if rule == "top" else first | (probabilities >= tuned[:, None])
