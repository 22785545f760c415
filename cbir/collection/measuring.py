"""The methods that measure accuracy and speed."""

from collections.abc import Sequence

from cbir.collection.base import Base, Rows, on_latest
from cbir.labels.columns import LabelFormat
from cbir.labels.files import read_label_file
from cbir.retrieval.filters import Names
from cbir.retrieval.rank import Ranker
from cbir.tagging.options import TagOptions
from etree.durable import StrPath


class Measuring(Base):
    """A part of `Collection`."""

    @on_latest
    def evaluate_retrieval(
        self, measure: str = "accuracy", *, k: int = 20, n_queries: int = 1000, features: Names | None = None
    ) -> Rows:
        """Measure search on the index's own images, and return a table.

        Parameters
        ----------
        measure : "accuracy", where a hit is relevant if it shares a label with the query; "robustness"
            to spoilt images; or the gain from "feedback".
        k : the number of hits at which precision is measured.
        n_queries : draw at most this many queries.
        features : the names of the features to rank by; by default all.
        """
        from cbir.evaluation.retrieval import RetrievalTest

        snapshot, labels = self._reader.latest()
        columns = snapshot.choose(features)
        graph = self._graphs.for_ranking(snapshot, self._progress) if features is None else None
        test = RetrievalTest(snapshot, labels, columns, graph, k, n_queries, self._n_jobs, self._progress)
        return test.run(measure)

    @on_latest
    def evaluate_tagging(
        self,
        settings: Sequence[TagOptions] = (TagOptions(),),
        *,
        test: StrPath | None = None,
        label_format: LabelFormat | None = None,
        folds: int = 5,
        captions: bool = False,
        per_label: bool = False,
    ) -> Rows:
        """Score the taggers that `tag` would use, and return a table.

        Parameters
        ----------
        settings : the ways of tagging to compare.
        test : a label file of test images, none of which is learnt from.
        label_format : what settles that file, if it could be read in several ways.
        folds : without `test`, cross-validate in so many folds.
        captions : let a text model read the captions.
        per_label : score each label under the first setting instead.
        """
        from cbir.evaluation.tagging import TaggingTest

        rows = None if test is None else read_label_file(test, label_format).rows
        trial = TaggingTest(
            *self._reader.latest(), settings, captions, self._graphs, self._n_jobs, self._progress
        )
        return trial.run(rows, folds, per_label)

    @on_latest
    def bench(self, *, k: int = 10, n_queries: int = 1000, features: Names | None = None) -> Rows:
        """Time each feature's index against a flat scan, and the whole search against an exact one.

        Parameters
        ----------
        k : neighbours for each query.
        n_queries : hold out at most this many pictures as queries.
        features : the names of the features to time; by default all.
        """
        from cbir.evaluation.speed import bench_index

        snapshot = self._reader.snapshot()
        graph = self._graphs.for_ranking(snapshot, self._progress) if features is None else None
        ranker = Ranker(snapshot, snapshot.choose(features), graph=graph)
        return bench_index(ranker, k, n_queries, self._n_jobs, self._progress)
