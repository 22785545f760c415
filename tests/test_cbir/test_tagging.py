import shutil
from pathlib import Path

import naive
import numpy as np
import pytest
import scipy.sparse
from pictures import blobs, write_blobs
from sklearn import metrics

from cbir import CbirError, Collection, TagOptions
from cbir.demo import PHOTOS
from cbir.evaluation.metrics import scores
from cbir.evaluation.retrieval import average_precision
from cbir.tagging import lacking, learnt, voting
from cbir.tagging.coverage import coverage, fit_coverage
from cbir.tagging.method import Examples
from cbir.tagging.options import LEARNERS, ONE_CLASS_METHODS
from cbir.tagging.probability import choose, per_image_f1
from cbir.tagging.tagger import Tagger

VECTORS = naive.clustered(1500, 24, intrinsic=4)
VECTORS /= np.sqrt(2 * VECTORS.var(axis=0).sum())
EVIDENCE = VECTORS @ np.random.default_rng(0).normal(size=(24, 6))
EVIDENCE = (EVIDENCE - EVIDENCE.mean(axis=0)) / EVIDENCE.std(axis=0)
MARKS = EVIDENCE + 0.3 * np.random.default_rng(1).normal(size=EVIDENCE.shape) > [0, 0.3, 0.6, 1, 1.3, 1.8]
NEW = np.full(500, -1)


def examples(label_matrix, count=1000):
    return Examples(
        VECTORS[:count],
        scipy.sparse.csr_array(label_matrix[:count].astype("f4")),
        np.array([0, 12, 24]),
        np.array([0.5, 0.5]),
    )


@pytest.mark.parametrize("method", ["learnt", "vote", "two-pass", "ml-knn", "logistic"])
def test_each_method_is_accurate_and_calibrated(method):
    options = TagOptions(method)
    tagger = Tagger.fit(examples(MARKS), options, None, 2)
    prediction, truth = tagger.predict(VECTORS[1000:], NEW, None, 2), MARKS[1000:]
    assert per_image_f1(tagger.choose(prediction, options), truth) > 0.78
    for low in (0, 0.2, 0.8):
        band = (prediction.probabilities >= low) & (
            prediction.probabilities < (0.8 if low == 0.2 else low + 0.2)
        )
        assert truth[band].mean() == pytest.approx(prediction.probabilities[band].mean(), abs=0.07)


@pytest.mark.parametrize("n_classes", [1, 2, 5])
@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("method", ONE_CLASS_METHODS)
def test_one_class_methods(method, learner, n_classes):
    label_matrix = np.eye(n_classes, dtype=bool)[EVIDENCE[:, :n_classes].argmax(axis=1)]
    options = TagOptions(method, learner=learner)
    tagger = Tagger.fit(examples(label_matrix, 400), options, None, 1)
    prediction = tagger.predict(VECTORS[1000:], NEW, None, 1)
    chosen = tagger.choose(prediction, options)
    assert (chosen.sum(axis=1) == 1).all() and label_matrix[1000:][chosen].mean() > 0.84
    np.testing.assert_allclose(prediction.probabilities.sum(axis=1), 1, rtol=1e-5)


def test_ml_knn_equals_the_papers_counts():
    X, Y = VECTORS[:200], MARKS[:200]
    near = naive.all_distances(X, VECTORS[:230]).argsort(axis=1)
    own_counts, new_counts = Y[near[:200, 1:11]].sum(axis=1), Y[near[200:, :10]].sum(axis=1)
    expected = np.empty((30, 6))
    for (row, label), count in np.ndenumerate(new_counts):
        with_it, without = (
            (1 + side.sum()) / 202 * (1 + (own_counts[side, label] == count).sum()) / (11 + side.sum())
            for side in (Y[:, label], ~Y[:, label])
        )
        expected[row, label] = with_it / (with_it + without)
    training = examples(MARKS, 200)
    opinion = voting.ML_KNN.predict(
        voting.ML_KNN.fit(training, "", 1), training.label_matrix, VECTORS[200:230], NEW[:30]
    )
    np.testing.assert_allclose(opinion.signals[..., 0], expected, rtol=1e-5)


@pytest.mark.parametrize("n_landmarks", [120, 60])
def test_examples_are_placed_by_a_regression_that_left_them_out(n_landmarks):
    X, Y = VECTORS[:120], MARKS[:120].astype("f4")
    places = learnt._regress(X, X[:n_landmarks], Y, 1)[1]
    for row in (70, 99):
        others = np.arange(120) != row
        landmarks = X[others][:n_landmarks]
        coefficients = learnt._regress(X[others], landmarks, Y[others], 1)[0]
        np.testing.assert_allclose(
            places[row], (learnt._kernel(X[[row]], landmarks) @ coefficients)[0], atol=0.01
        )


def test_threshold_rules():
    image = np.array([[0.9, 0.6, 0.1], [0.4, 0.3, 0.2]])
    both = np.array([[0.8, 0.4, 0.1], [0.2, 0.45, 0.35]])
    expected = {
        "fixed": [[0], []],
        "top": [[0], [1]],
        "fallback": [[0, 1], [1]],
        "cardinality": [[0, 1], [1, 2]],
        "tuned": [[0, 1], [1]],
    }
    for rule, kept in expected.items():
        assert [
            np.flatnonzero(row).tolist() for row in choose(rule, both, image, np.array([0.3, 0.7]), 2.0)
        ] == kept


def test_scores_equal_scikit_learns():
    truth = MARKS[MARKS.any(axis=1)]
    chosen = truth ^ (np.random.default_rng(0).random(truth.shape) < 0.2)
    found = scores(chosen, truth)
    for name, average in (("macro_f1", "macro"), ("micro_f1", "micro"), ("image_f1", "samples")):
        assert found[name] == pytest.approx(metrics.f1_score(truth, chosen, average=average), abs=1e-4)
    precision, recall, *_ = metrics.precision_recall_fscore_support(truth, chosen, average="macro")
    assert found["word_f1"] == pytest.approx(2 * precision * recall / (precision + recall), abs=1e-4)
    assert found["hamming_loss"] == pytest.approx(metrics.hamming_loss(truth, chosen), abs=1e-4)
    assert average_precision(truth[:, 0], truth[:, 0].sum()) == pytest.approx(
        metrics.average_precision_score(truth[:, 0], -np.arange(len(truth)))
    )


@pytest.mark.parametrize(
    "options", [{}, {"method": "two-pass"}, {"method": "logistic"}, {"features": "sift", "top": 2}]
)
def test_new_photos_get_their_labels_alone_or_in_a_batch(own_demo, options):
    batch = own_demo.collection.tag_many(own_demo.queries[:3], **options)
    for query, tags, labels in zip(own_demo.queries, batch, PHOTOS.values(), strict=False):
        assert sorted(tag.label for tag in tags) == labels.split(";")
        assert [tag.label for tag in Collection.open(own_demo.collection.path).tag(query, **options)] == [
            tag.label for tag in tags
        ]
        assert all(tag.label in own_demo.collection.labels(path) for tag in tags for path in tag.neighbours)


@pytest.mark.parametrize("method", ["learnt", "vote", "two-pass", "ml-knn"])
def test_an_image_never_votes_for_itself_nor_do_suggestions_vote(own_demo, method):
    collection, path = own_demo.collection, own_demo.photo("coins1")
    twin = shutil.copy(path, own_demo.photo("twin"))
    collection.update()
    collection.add_labels({path: "unique", twin: "unique"})
    before = collection.info().labels
    for query in (path, Path(path).read_bytes()):
        tags = {tag.label: tag for tag in collection.tag(query, method=method, top=99)}
        assert tags["unique"].probability < 0.2 and not {path, twin} & {
            voter for tag in tags.values() for voter in tag.neighbours
        }
    assert collection.info().labels == before


def test_captions_decide_where_pictures_cannot(tmp_path):
    paths = write_blobs(tmp_path, range(60))
    rows = (
        f"{path.name},{'lung' if at % 2 else 'liver'},scan {at} shows the "
        f"{'chest' if at % 2 else 'abdomen'}\n"
        for at, path in enumerate(paths)
    )
    (tmp_path / "labels.csv").write_text("path,labels,caption\n" + "".join(rows))
    collection = Collection.create(tmp_path / "index", "hsv")
    collection.update(tmp_path, tmp_path / "labels.csv")
    assert [
        collection.tag(blobs(99), caption=f"the {part}", top=1)[0].label for part in ("chest", "abdomen")
    ] == ["lung", "liver"]
    plain, read = (
        collection.evaluate_tagging([TagOptions(top=1)], captions=captions)[0]["image_f1"]
        for captions in (False, True)
    )
    assert plain < 0.7 and read > 0.9


def test_test_labels_are_never_fitted_on_even_if_indexed(own_demo):
    (test := own_demo.folder / "test.csv").write_text(
        "path,labels\n" + "".join(f"photos/coins{n}.jpg,coins\n" for n in range(1, 7))
    )
    assert own_demo.collection.evaluate_tagging(test=test)[0]["image_f1"] == 0
    learnt_row, baseline = own_demo.collection.evaluate_tagging(folds=3)
    assert learnt_row["image_f1"] > 0.95 > 0.4 > baseline["image_f1"]


@pytest.mark.parametrize("method", ["learnt", "vote", "two-pass", "ml-knn", "logistic", "dag"])
def test_tagging_with_no_one_or_two_examples(tmp_path, method):
    paths, collection = write_blobs(tmp_path, range(3)), Collection.create(tmp_path / "index", "hsv")
    collection.update(tmp_path)
    with pytest.raises(CbirError, match="no indexed image has labels"):
        collection.tag(paths[2], method=method)
    for path, label in zip(paths, "ab", strict=False):
        collection.set_labels({path: label})
        tags = collection.tag(blobs(int(path.stem)).rotate(180), method=method)
        assert all(0 <= tag.probability <= 1 for tag in tags + collection.tag(path, method=method))
        assert tags[0].label == label or method == "ml-knn"


def test_one_label_is_not_given_to_everything(own_demo):
    collection = own_demo.collection
    collection.set_labels({hit.item: [] for hit in collection.browse(limit=99)})
    collection.set_labels({own_demo.photo(f"coffee{number}"): "coffee" for number in (1, 2, 3)})
    hits = collection.search(label="coffee", suggest=True, k=99)
    assert len(hits) == 69 and all("coffee" in Path(hit.path).name for hit in hits[:3])
    assert hits[2].score > 0.5 > 0.1 > hits[20].score
    assert [tag.label for tag in collection.tag(hits[0].item)] == ["coffee"]
    assert collection.tag(own_demo.photo("coins1")) == []


@pytest.mark.parametrize("series", [1, 5])
def test_a_fair_sample_of_labels_speaks_for_all_pictures(series):
    marks = np.column_stack([MARKS, ~MARKS.any(axis=1)])
    label_matrix = examples(np.repeat(marks, series, axis=0), 500).label_matrix
    model = fit_coverage(np.repeat(VECTORS, series, axis=0)[:500], VECTORS[1000:], label_matrix, 1)
    assert coverage(model, VECTORS[1000:], NEW).mean() > 0.85


def test_the_shortlist_holds_the_best_suggestions(own_demo, monkeypatch):
    collection = own_demo.collection
    collection.set_labels({hit.item: [] for hit in collection.browse(limit=99) if hit.path[-5] in "123"})
    exact = collection.search(label="space", suggest=True, k=6, exact=True)
    monkeypatch.setattr(lacking, "_NEAR_AVERAGE", 0)
    monkeypatch.setattr(lacking, "_PER_EXAMPLE", 3)
    assert {hit.id for hit in collection.search(label="space", suggest=True, k=6)} == {
        hit.id for hit in exact
    }


def test_one_path_is_a_batch_of_one(demo):
    path = demo.photo("coffee1")
    assert list(demo.collection.search_many(path)) == [demo.collection.search(path)]
    assert demo.collection.tag_many(path) == [demo.collection.tag(path)]
