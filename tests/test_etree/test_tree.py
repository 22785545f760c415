import itertools
import pickle
import subprocess
import sys

import naive
import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE, Isomap
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import etree.trunk
from etree import EvolvingTree, TreeNeighborsTransformer
from etree.codebook import refine
from etree.growth import Growth, grow, tree_distances
from etree.trunk import centre_trunk, cut


@pytest.mark.parametrize(
    "fanout, sigma, cooling, width", [(4, 0.4, 0, 3), (2, 1.2, 0.1, 20), (7, 0.7, 0.25, 5)]
)
def test_training_matches_the_published_algorithm(fanout, sigma, cooling, width):
    X = naive.clustered(300, width)
    settings = Growth(None, 50, fanout, 0.6, 0.3, sigma, cooling)
    sapling = grow(X, settings, np.random.default_rng(3))
    tree, history = sapling.tree, sapling.history
    nodes, expected = naive.evolving_tree(X, np.random.default_rng(3), 50, fanout, 0.6, 0.3, sigma, cooling)
    assert history == expected and history[-1] > 10
    assert tree.parent.tolist() == [nodes.index(node.parent) if node.parent else -1 for node in nodes]
    np.testing.assert_allclose(tree.prototypes, [node.prototype for node in nodes], atol=1e-5)
    leaves = tree.leaves
    assert tree_distances(tree, leaves[:, None], leaves).tolist() == [
        [nodes[a].tree_distance(nodes[b]) for b in leaves] for a in leaves
    ]


@pytest.mark.parametrize("n_leaves", [1, 2, 5, 99, 400])
def test_it_grows_to_the_size_asked(n_leaves):
    tree = EvolvingTree(n_leaves, random_state=0).fit(naive.clustered(1000, 6))
    assert tree.cluster_centers_.shape == (n_leaves, 6) and tree.growth_[-1] == n_leaves


def test_the_seed_decides_the_tree_and_threads_do_not():
    X = naive.clustered(3000, 12)
    first, again, other = (
        EvolvingTree(60, random_state=seed, n_jobs=jobs).fit(X).cluster_centers_
        for seed, jobs in ((0, 1), (0, 3), (1, 1))
    )
    assert (first == again).all() and (first != other).any()


def test_the_error_is_close_to_k_means_and_predict_finds_the_nearest_leaf():
    X = naive.clustered(8000, 200)
    tree = EvolvingTree(200, random_state=0).fit(X)
    assert tree.quantization_error_ < 1.05 * KMeans(200, init="random", max_iter=10, random_state=0).fit(
        X
    ).inertia_ / len(X)
    distances = naive.all_distances(tree.cluster_centers_, X[:500])
    assert (tree.predict(X[:500]) == distances.argmin(axis=1)).mean() > 0.98
    assert tree.quantization_error(X[:500]) == pytest.approx((distances.min(axis=1) ** 2).mean(), rel=0.01)


def test_a_beam_of_one_is_the_greedy_descent():
    X = naive.clustered(500, 4)
    model = EvolvingTree(30, beam=1, random_state=0).fit(X)
    tree = model.tree_
    for x, label in zip(X[:50], model.labels_, strict=False):
        node = 0
        while tree.n_children[node]:
            children = tree.first_child[node] + np.arange(tree.n_children[node])
            node = children[((tree.prototypes[children] - x) ** 2).sum(axis=1).argmin()]
        assert tree.leaves[label] == node
    assert model.tree_distance([3, 3], [3, 29]).tolist()[0] == 0


@pytest.mark.parametrize("settings", [{"n_leaves": 200}, {"split_threshold": 20}])
def test_copies_and_float_steps_do_not_deepen_the_tree(settings):
    steps = np.float32(5) + np.spacing(np.float32(5)) * np.random.default_rng(0).integers(2, size=(5000, 4))
    X = np.vstack([np.full((10_000, 4), 3), steps, naive.clustered(2000, 4)]).astype("f4")
    assert EvolvingTree(random_state=0, **settings).fit(X).tree_.depth.max() < 20
    assert EvolvingTree(random_state=0, **settings).fit(X[:10_000]).n_leaves_ == 1


@pytest.mark.parametrize(
    "name, value",
    [
        ("n_leaves", 0),
        ("fanout", 1),
        ("decay", 2),
        ("sigma", np.nan),
        ("beam", 0.5),
        ("split_threshold", -1),
        ("n_jobs", 0),
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        EvolvingTree(**{name: value}).fit(np.eye(4))


@pytest.mark.parametrize("settings", [{}, {"n_leaves": 120}, {"split_threshold": 80}])
def test_a_stream_keeps_splitting_and_nearly_matches_a_fit(settings):
    X, tree = naive.clustered(12_000, 20), EvolvingTree(random_state=0, **settings)
    sizes = [tree.partial_fit(batch).n_leaves_ for batch in np.split(X, 24)]
    assert sizes == sorted(sizes) == tree.growth_ and 1 < 2 * sizes[0] < sizes[-1]
    assert sizes[-1] == {"": 109, "n_leaves": 120}.get("".join(settings), sizes[-1])
    fitted = EvolvingTree(sizes[-1], random_state=0).fit(X)
    assert tree.quantization_error(X) < 1.25 * fitted.quantization_error_


def test_a_fitted_tree_grows_leaves_for_a_new_kind_and_keeps_the_old():
    old, new = naive.clustered(3000, 20), naive.clustered(3000, 20, seed=1) + 5
    tree = pickle.loads(pickle.dumps(EvolvingTree(split_threshold=200, random_state=0).fit(old)))
    before, published = tree.quantization_error(old), tree.tree_.n_children.copy()
    earlier = tree.tree_
    tree.partial_fit(new)
    assert len(set(tree.labels_)) > 15 and not set(tree.labels_) & set(tree.predict(old))
    assert tree.quantization_error(old) < 1.1 * before and (earlier.n_children == published).all()
    with pytest.raises(ValueError, match="20 features"):
        tree.partial_fit(new[:, :5])


def test_the_levels_of_a_search_are_the_trees_own_nodes(monkeypatch):
    monkeypatch.setattr(etree.trunk, "_WIDEST_NODE", 12)  # As if there were millions of rows.
    X, rng = naive.clustered(20_000, 32), np.random.default_rng(0)
    tree = grow(X, Growth(n_leaves=1500), rng).tree
    codebook, levels = refine(tree, X, 2, rng), cut(tree)
    assert codebook.n_levels == len(levels) == 3 and (levels[-1].nodes == tree.leaves).all()
    for above, level in itertools.pairwise(levels):
        for node, home in zip(level.nodes, level.homes[:, 0], strict=True):
            while node > above.nodes[home]:
                node = tree.parent[node]
            assert node == above.nodes[home]
    nearest = naive.all_distances(codebook.prototypes, X[:300]).argmin(axis=1)
    assert (codebook.nearest(X[:300], 1, 12)[1][:, 0] == nearest).mean() > 0.97


def test_the_trunk_moves_to_the_mean_of_its_leaves():
    rng = np.random.default_rng(0)
    tree = grow(naive.clustered(500, 5), Growth(n_leaves=40), rng).tree
    centre_trunk(tree, weights := rng.integers(1, 9, 40))
    for node in range(len(tree.parent)):
        below = tree_distances(tree, tree.leaves, np.array(node)) == np.maximum(
            tree.depth[tree.leaves] - tree.depth[node] - 1, 0
        )
        below &= (tree.leaves == node) | (tree.depth[tree.leaves] > tree.depth[node])
        mean = np.average(tree.prototypes[tree.leaves[below]], axis=0, weights=weights[below])
        np.testing.assert_allclose(tree.prototypes[node], mean, atol=1e-5)


@parametrize_with_checks([EvolvingTree(), TreeNeighborsTransformer()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_transformer_equals_scikit_learns(mode):
    X = naive.clustered(300, 5).astype("f8")
    ours, theirs = (
        kind(n_neighbors=4, mode=mode).fit_transform(X)
        for kind in (TreeNeighborsTransformer, KNeighborsTransformer)
    )
    assert ours.nnz == theirs.nnz
    np.testing.assert_allclose(ours.toarray(), theirs.toarray(), atol=1e-6)


@pytest.mark.parametrize(
    "embedding",
    [
        Isomap(n_neighbors=15, metric="precomputed"),
        TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250),
    ],
)
def test_the_transformer_feeds_manifold_learning(embedding):
    points = make_pipeline(TreeNeighborsTransformer(20), embedding).fit_transform(naive.clustered(200, 8))
    assert points.shape == (200, 2) and np.isfinite(points).all()


def test_importing_etree_leaves_scikit_learn_alone():
    subprocess.run(
        [sys.executable, "-c", "import sys, etree; sys.exit('sklearn' in sys.modules)"], check=True
    )
