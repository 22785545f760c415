"""Finding wrong and missing labels, by what a tagger says of each picture when that is left out."""

from collections.abc import Iterator

import numpy as np

from cbir.curation.results import Flag
from cbir.retrieval.graph import Graph
from cbir.tagging.coverage import FEWEST_UNLABELLED, SAMPLE, coverage, fit_coverage
from cbir.tagging.examples import Labelled
from cbir.tagging.linear import STRETCHES, quiet_fitting
from cbir.tagging.method import Examples, LabelMatrix
from cbir.tagging.options import TagOptions
from cbir.tagging.tagger import Tagger
from cbir.work import Progress
from etree.jit import Array
from etree.threads import over_slices, serial_blas

_SCALE = np.float32(0.5**0.5)  # Squared distances between points then average 1.
_LANDMARKS = 2000  # A hundred thousand examples then take seconds.
_FEWEST_CARRIERS = 4  # Fewer cannot outvote one of their own.
_ONE_CLASS_SHARE = 0.98  # If so many pictures have just one label, each is taken to have one class.
_LEAST_ODDS = 20  # Of the best other class against the given one.
_LEARNABLE = 0.5  # Among several labels, one is doubted only if its usual carrier gets this ...
_LEAST_SHARE = 0.05  # ... and this picture gets less than this share of that.
_SURE, _LIKELY = 0.8, 0.5  # For suggesting a further label, and a first one.
_FOLDS, _FEWEST_PER_CLASS = 6, 20
_MOST_LINEAR_CELLS = 10_000_000  # Examples times classes.
_SHOWN_VOTERS, _CELLS_AT_ONCE = 5, 1_000_000


def _linear_opinion(points: Array, label_matrix: LabelMatrix, n_jobs: int) -> Array | None:
    """Cross-validate a softmax regression, which tells unlikely classes from impossible ones."""
    from sklearn.linear_model import LogisticRegression

    classes = label_matrix.argmax(axis=1)
    counts = np.bincount(classes)
    is_learnable = np.median(counts[classes]) >= _FEWEST_PER_CLASS and np.count_nonzero(counts >= _FOLDS) > 1
    if not is_learnable or np.prod(label_matrix.shape) > _MOST_LINEAR_CELLS:
        return None
    probabilities, points = np.zeros(label_matrix.shape, np.float32), points * STRETCHES["logistic"]
    folds = np.argsort(np.argsort(classes, kind="stable")) % _FOLDS

    def hold_out(which: slice) -> None:
        is_held = folds == which.start
        model = LogisticRegression().fit(points[~is_held], classes[~is_held])
        probabilities[np.ix_(is_held, model.classes_)] = model.predict_proba(points[is_held])

    with quiet_fitting(), serial_blas():
        over_slices(hold_out, _FOLDS, n_jobs, 1)
    return probabilities


class LabelCheck:
    """A tagger that is fitted to all the labels, right or wrong."""

    def __init__(self, labelled: Labelled, graph: Graph, n_jobs: int, progress: Progress) -> None:
        self._labelled, self._graph, self._n_jobs, self._progress = labelled, graph, n_jobs, progress
        progress("Learning the labels", 0, 1)
        points, matrix = graph.points(labelled.rows), labelled.label_matrix
        self._vectors = points * _SCALE
        examples = Examples(self._vectors, matrix, np.array([0, points.shape[1]]), np.ones(1), _LANDMARKS)
        self._tagger = Tagger.fit(examples, TagOptions(), None, n_jobs)
        self._is_one_class = np.mean(matrix.sum(axis=1) == 1) >= _ONE_CLASS_SHARE
        self._linear = _linear_opinion(points, matrix, n_jobs) if self._is_one_class else None
        self._is_judged = matrix.sum(axis=0) >= _FEWEST_CARRIERS

    def _runs(self, count: int) -> list[Array]:
        return np.array_split(np.arange(count), count * len(self._is_judged) // _CELLS_AT_ONCE + 1)

    def _opinions(self) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Yield runs of the examples' rows, with their labels, their probabilities and their voters."""
        rows, matrix = self._labelled.rows, self._labelled.label_matrix
        for run in self._runs(len(rows)):
            self._progress("Checking the labels", int(run[0]), len(rows))
            prediction = self._tagger.predict(self._vectors[run], run, None, self._n_jobs)
            probabilities = prediction.probabilities
            if self._linear is not None:
                probabilities = np.sqrt(probabilities * self._linear[run])
            yield rows[run], matrix[run].toarray() > 0, probabilities + 1e-12, prediction.voters

    def _flag(self, row: int, score: float, wrong: int | None, better: int | None, voters: Array) -> Flag:
        names, rows, matrix = self._labelled.names, self._labelled.rows, self._labelled.label_matrix
        flag = (
            Flag(row, "missing-label", score)
            if wrong is None
            else Flag(row, "wrong-label", score, names[wrong])
        )
        if better is None:
            return flag
        voters = voters[voters >= 0]
        voters = voters[matrix[voters].toarray()[:, better] > 0][:_SHOWN_VOTERS]
        return flag._replace(suggested=names[better], voters=rows[voters].tolist())

    def _among_classes(self) -> Iterator[Flag]:
        for rows, truth, probabilities, voters in self._opinions():
            own, others = probabilities * truth, probabilities * ~truth
            odds, given = others.max(axis=1) / own.max(axis=1), own.argmax(axis=1)
            for at in np.flatnonzero((odds > _LEAST_ODDS) & self._is_judged[given]):
                evidence = np.log(odds[at]) / np.log(_LEAST_ODDS)
                yield self._flag(
                    rows[at], evidence / (1 + evidence), given[at], others[at].argmax(), voters[at]
                )

    def _among_labels(self) -> Iterator[Flag]:
        totals = sum((probabilities * truth).sum(axis=0) for _, truth, probabilities, _ in self._opinions())
        usual = totals / self._labelled.label_matrix.sum(axis=0)
        floors = _LEAST_SHARE * usual * (self._is_judged & (usual >= _LEARNABLE))
        for rows, truth, probabilities, voters in self._opinions():
            others, replaced = probabilities * ~truth, set()
            for at, given in np.argwhere(truth & (probabilities < floors)).tolist():
                better = int(others[at].argmax()) if others[at].max() > _LIKELY else None
                replaced.add((at, better))
                yield self._flag(rows[at], 1 - probabilities[at, given], given, better, voters[at])
            for at, better in np.argwhere(others > _SURE).tolist():
                if (at, better) not in replaced:
                    yield self._flag(rows[at], others[at, better], None, better, voters[at])

    def of_examples(self) -> Iterator[Flag]:
        """Flag the labelled pictures, each under the row that stands for its content."""
        return self._among_classes() if self._is_one_class else self._among_labels()

    def of_unlabelled(self, rows: Array) -> Iterator[Flag]:
        """Suggest a label for rows that have none, unless they are of a kind that no label covers."""
        matrix, vectors, model = self._labelled.label_matrix, self._graph.points(rows) * _SCALE, {}
        if len(rows) >= FEWEST_UNLABELLED:
            model = fit_coverage(self._vectors, vectors[:: len(rows) // SAMPLE + 1], matrix, self._n_jobs)
        for run in self._runs(len(rows)):
            own = np.full(len(run), -1)
            covered = coverage(model, vectors[run], own)
            prediction = self._tagger.predict(vectors[run], own, None, self._n_jobs, covered)
            for row, probabilities, voters in zip(
                rows[run], prediction.probabilities, prediction.voters, strict=True
            ):
                if probabilities[best := int(probabilities.argmax())] > _LIKELY:
                    yield self._flag(row, probabilities[best], None, best, voters)
