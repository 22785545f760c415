"""The recall that is asked for is delivered, by the planner as shipped, whatever the queries."""

import functools

import naive
import numpy as np
import pytest

import etree.planner
from etree import TreeIndex
from etree.sketch import Sketch

rng = np.random.default_rng
X, Q = naive.embeddings(24_000, 200), naive.embeddings(300, 200, seed=1)


@functools.cache
def index_of_x():
    return TreeIndex.build(X, "cosine")


@pytest.fixture
def scans(monkeypatch):
    """How many queries were scanned, exactly or by the sketch, and not answered by the tree."""
    counts = {"exact": 0, "sketch": 0}

    def count(owner, name, kind, position):
        original = getattr(owner, name)

        def counted(*arguments):
            counts[kind] += len(arguments[position])
            return original(*arguments)

        monkeypatch.setattr(owner, name, counted)

    count(etree.planner, "exact_search", "exact", 1)
    count(Sketch, "search", "sketch", 2)
    return counts


@pytest.mark.parametrize("asked", [0.8, 0.95, 0.99])
def test_ordinary_queries_go_down_the_tree(scans, asked):
    assert naive.recall(X, Q, index_of_x().search(Q, 10, asked)[1], metric="cosine") >= asked
    assert sum(scans.values()) <= 3


def unlike_queries(kind):
    noise, middle = rng(2).normal(size=Q.shape) / 200**0.5, X.mean(axis=0)
    return {
        "other modality": 0.3 * (Q - middle) + 0.5 * noise + noise[0],
        "no topic": middle + noise * np.arange(1, 201) ** -0.6 * 6,
        "two topics": Q + Q[::-1],
        "noisy": Q + noise,
        "opposite": -Q,
        "random": noise,
    }[kind]


@pytest.mark.parametrize("kind", ["other modality", "no topic", "two topics", "noisy", "opposite", "random"])
def test_queries_unlike_the_rows(scans, kind):
    queries = unlike_queries(kind).astype("f4")
    assert naive.recall(X, queries, index_of_x().search(queries)[1], metric="cosine") >= 0.93
    singly = np.array([index_of_x().search(query)[1] for query in queries])
    assert naive.recall(X, queries, singly, metric="cosine") >= 0.93
    assert scans["exact"] <= len(queries)  # The sketch serves single queries, at the least.


def test_the_sketch_respects_a_filter_and_a_large_k(scans):
    queries, allow = unlike_queries("other modality")[:40], rng(0).random(len(X)) < 0.7
    ids = np.array([index_of_x().search(query, 30, 0.99, allow)[1] for query in queries])
    assert scans["sketch"] and allow[ids].all() and naive.recall(X, queries, ids, allow, "cosine") >= 0.98


@pytest.mark.parametrize("copies, jitter", [(3, 0.01), (12, 0.001), (60, 0.2), (60, 0.01), (700, 0.05)])
def test_clumps_of_any_size_do_not_flatter_the_calibration(copies, jitter):
    def near(rows, seed):
        return rows + jitter * 0.1 * rng(seed).normal(size=rows.shape)

    pictures = naive.embeddings(21_000 // copies, 64)
    rows = near(np.repeat(pictures, copies, axis=0), 0)
    index = TreeIndex.build(rows)
    for queries in (naive.embeddings(400, 64, seed=1), near(np.resize(pictures, (200, 64)), 1)):
        ids = np.array([index.search(query)[1] for query in queries])
        assert naive.recall(rows, queries, ids) >= 0.93


@pytest.mark.parametrize("lengths", ["lognormal", "one giant", "some zero", "far from zero"])
def test_inner_products_of_unequal_lengths(scans, lengths):
    rows = naive.embeddings(20_000, 64) * rng(0).lognormal(0, 0.5, (20_000, 1))
    rows[: {"one giant": 1, "some zero": 5000}.get(lengths, 0)] *= 1e6 if lengths == "one giant" else 0
    rows += 3 * (lengths == "far from zero")
    index = TreeIndex.build(rows, "inner_product")
    for queries in (naive.embeddings(200, 64, seed=1) * 50, rng(1).normal(size=(200, 64)) / 50):
        distances, ids = (np.array(part) for part in zip(*map(index.search, queries), strict=True))
        assert naive.recall(rows, queries, ids, metric="inner_product") >= 0.93
        np.testing.assert_allclose(
            -distances, np.einsum("ij,ikj->ik", queries, rows[ids]), rtol=1e-3, atol=1e-5
        )
    assert lengths != "lognormal" or scans["exact"] < 100
    assert not index.search(np.zeros(64))[0].any()


def test_the_sketch_ranks_by_product_too(scans):
    rows = rng(0).normal(size=(6000, 192)) * rng(1).lognormal(0, 0.1, (6000, 1)) + 0.2
    index, queries = TreeIndex.build(rows, "inner_product"), rng(2).normal(size=(100, 192))
    ids = np.array([index.search(query)[1] for query in queries])
    assert scans["sketch"] and naive.recall(rows, queries, ids, metric="inner_product") >= 0.95
