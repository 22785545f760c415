"""A fitted method with its calibration and threshold, all learnt from the examples alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cbir.errors import UsageError
from cbir.tagging.captions import caption_signals, fit_captions
from cbir.tagging.learnt import LEARNT
from cbir.tagging.linear import LOGISTIC
from cbir.tagging.method import Examples, LabelMatrix, Opinion
from cbir.tagging.multiclass import ONE_CLASS
from cbir.tagging.options import TagOptions
from cbir.tagging.probability import calibrated, choose, fit_calibration, top_labels, tune_threshold
from cbir.tagging.voting import ML_KNN, TWO_PASS, VOTE
from etree.arrayfile import Arrays, group_of, prefixed
from etree.jit import Array
from etree.threads import joined, over_slices, serial_blas

METHODS = {
    "learnt": LEARNT,
    "vote": VOTE,
    "two-pass": TWO_PASS,
    "ml-knn": ML_KNN,
    "logistic": LOGISTIC,
    **ONE_CLASS,
}
_FOLDS = 5
_HELD_OUT = 800  # Folds are run until this many examples have been held out.
_MOST_LEFT_OUT = 5000
_BATCH = 256


class Prediction(NamedTuple):
    """Probabilities, (n_images, n_labels), and what it takes to choose labels from them."""

    probabilities: Array
    from_image: Array  # Without the captions.
    thresholds: Array
    fitting: Array  # Whether the picture is probably of a kind that each label can be judged on.
    voters: Array


def _folds(count: int) -> list[Array]:
    folds = np.array_split(np.random.default_rng(0).permutation(count), min(_FOLDS, count))
    return folds[: -(-_HELD_OUT // len(folds[0]))]


def _cross_validated(folds: list[Array], usable: Array, signals: Callable[[Array, Array], Array]) -> Array:
    """Gather `signals(training rows, held-out rows)` over the folds."""
    trainings = (np.setdiff1d(usable, fold) for fold in folds)
    return np.concatenate(
        [
            signals(training if len(training) else usable, fold)
            for training, fold in zip(trainings, folds, strict=True)
        ]
    )


def _with_hints(signals: Array, hints: Array | None) -> Array:
    """Add hints as one more signal. Where there is none, the method's own stands in."""
    if hints is None:
        return signals
    return np.dstack([signals, np.where(np.isnan(hints), signals[..., -1], hints)])


@dataclass(frozen=True)
class Tagger:
    """Suggests labels for vectors like those of its examples."""

    method: str
    label_matrix: LabelMatrix
    arrays: Arrays

    @classmethod
    def fit(
        cls,
        examples: Examples,
        options: TagOptions,
        captions: Sequence[str] | None,
        n_jobs: int,
        hints: Array | None = None,
    ) -> "Tagger":
        """Fit on the examples, and on their captions and hints (see `predict`) if those are given."""
        method, label_matrix, everyone = (
            METHODS[options.method],
            examples.label_matrix,
            np.arange(len(examples.vectors)),
        )

        def fitted(some: Examples) -> "Tagger":
            return cls(
                options.method,
                some.label_matrix,
                prefixed("model", method.fit(some, options.learner, n_jobs)),
            )

        tagger, folds = fitted(examples), _folds(len(everyone))
        held = np.concatenate(folds)

        def refitted_signals(training: Array, fold: Array) -> Array:
            return fitted(examples.take(training))._opinion(examples.vectors[fold], fold, n_jobs).signals

        if method.votes:  # It leaves each example out by itself, so many can be held out for free.
            if not captions:
                held = np.random.default_rng(0).permutation(everyone)[:_MOST_LEFT_OUT]
            signals = tagger._opinion(examples.vectors[held], held, n_jobs).signals
        else:
            signals = _cross_validated(folds, everyone, refitted_signals)
        signals = _with_hints(signals, None if hints is None else hints[held])
        truth, arrays = label_matrix[held].toarray(), tagger.arrays
        arrays["frequencies"] = frequencies = np.asarray(label_matrix.mean(axis=0), np.float32)
        # The rarity of a class must not overturn the decision of a one-class method.
        arrays["priors"] = np.ones_like(frequencies) if options.method in ONE_CLASS else frequencies
        arrays["calibration"] = fit_calibration(signals, truth, arrays["priors"])
        from_image = tagger._calibrated(signals, "calibration")
        arrays["thresholds"] = np.full(2, tune_threshold(from_image, truth))
        if captions:
            tagger._fit_captions(captions, folds, from_image, truth, n_jobs)
        return tagger

    def _fit_captions(
        self, captions: Sequence[str], folds: list[Array], from_image: Array, truth: Array, n_jobs: int
    ) -> None:
        texts = np.array(captions, object)
        usable, has_text = np.flatnonzero(texts != ""), texts[np.concatenate(folds)] != ""
        if not has_text.any():
            raise UsageError(
                "too few labelled images have captions; "
                "give `cbir index --labels` a file with a caption column"
            )

        def fitted(rows: Array) -> Arrays:
            return fit_captions(list(texts[rows]), self.label_matrix[rows], n_jobs)

        signals = _cross_validated(
            folds, usable, lambda training, fold: caption_signals(fitted(training), list(texts[fold]))
        )[has_text]
        self.arrays.update(prefixed("captions", fitted(usable)))
        self.arrays["caption_calibration"] = fit_calibration(signals, truth[has_text], self.arrays["priors"])
        both = (from_image[has_text] + self._calibrated(signals, "caption_calibration")) / 2
        self.arrays["thresholds"][1] = tune_threshold(both, truth[has_text])

    def _opinion(self, vectors: Array, own: Array, n_jobs: int) -> Opinion:
        model, predict = group_of("model", self.arrays), METHODS[self.method].predict

        def opinion_of(rows: slice) -> Opinion:
            return predict(model, self.label_matrix, vectors[rows], own[rows])

        with serial_blas():
            return Opinion(*joined(over_slices(opinion_of, len(vectors), n_jobs, _BATCH)))

    def _calibrated(self, signals: Array, curve: str) -> Array:
        probabilities = calibrated(signals, self.arrays["priors"], self.arrays[curve])
        if self.method in ONE_CLASS:
            probabilities /= np.maximum(probabilities.sum(axis=1, keepdims=True), 1e-30)
        return probabilities

    def predict(
        self,
        vectors: Array,
        own: Array,
        captions: Sequence[str] | None,
        n_jobs: int,
        covered: Array | None = None,
        hints: Array | None = None,
    ) -> Prediction:
        """Return probabilities. `own` names the example that each vector is, or -1.

        `covered` is the probability that each is of a kind that the examples cover at all.
        `hints` are probabilities from the labels' names, or NaN for a name that tells nothing.
        """
        scope = np.ones((len(vectors), 1), np.float32) if covered is None else covered[:, None]
        if hints is not None:  # A name also fits pictures that are unlike the examples.
            # If every example has a label, only its name can speak against it.
            is_unopposed = (self.arrays["frequencies"] == 1) & ~np.isnan(hints)
            scope = np.fmax(np.where(is_unopposed, np.sqrt(scope * hints), scope), hints)
        opinion = self._opinion(vectors, own, n_jobs)
        from_image = self._calibrated(_with_hints(opinion.signals, hints), "calibration") * scope
        probabilities = from_image.copy()
        has_text = np.array([bool(text) for text in captions or [""] * len(vectors)])
        if captions and has_text.any():
            signals = caption_signals(group_of("captions", self.arrays), list(filter(None, captions)))
            from_text = self._calibrated(signals, "caption_calibration")
            probabilities[has_text] = (from_image[has_text] + from_text) / 2
        thresholds = self.arrays["thresholds"][has_text.astype(int)]
        fitting = has_text[:, None] | (scope > 0.5)
        return Prediction(probabilities, from_image, thresholds, fitting, opinion.voters)

    def choose(self, prediction: Prediction, options: TagOptions) -> Array:
        """Mask the labels to give."""
        if options.top is not None:
            return top_labels(prediction.probabilities, options.top)
        rule = "top" if self.method in ONE_CLASS and options.threshold == "tuned" else options.threshold
        chosen = choose(rule, *prediction[:3], float(self.arrays["frequencies"].sum()))
        return chosen & prediction.fitting if options.threshold == "tuned" else chosen
