import os
import subprocess
import sys

import naive
import numba
import numpy as np
import pytest

from etree import dot_codes, lookup_codes, simd
from etree.codebook import second_leaves
from etree.exact import exact_search, paired_distances
from etree.packed import dot_nibbles, look_up
from etree.projection import make_projection, principal_axes, project
from etree.selection import STRIDE, gather, pad, rough_threshold
from etree.storage import STORAGES, decoded, stored
from etree.table import NOISE
from etree.trunk import Packer

rng = np.random.default_rng


@numba.njit
def dot(codes, weights, sums):
    simd.store(sums, 0, dot_nibbles(simd.load(sums, 0), simd.load(codes, 0), weights, 0))


@pytest.mark.parametrize("extreme", [None, -128, 127])
def test_nibble_products_are_exact(extreme):
    octets = rng(0).integers(0, 256, (16, 4), np.uint8) | (255 if extreme else 0)
    weights = np.full(8, extreme, np.int8) if extreme else rng(1).integers(-128, 128, 8, np.int8)
    sums = np.arange(16, dtype=np.int32)
    dot(octets.view(np.int32).ravel(), weights, sums)
    assert (
        sums.tolist()
        == (np.arange(16) + np.hstack([octets & 15, octets >> 4]) @ weights.astype(int)).tolist()
    )


@numba.njit
def looked_up(tables, codes):
    simd.store(codes, 0, look_up(tables, 64, simd.load(codes, 0)))


def test_each_quarter_looks_up_its_own_table():
    tables, codes = rng(0).integers(-128, 128, 128, np.int8), rng(1).integers(0, 16, 64, np.int8)
    expected = tables[64 + np.arange(64) // 16 * 16 + codes]
    looked_up(tables, codes.view(np.int32))
    assert (codes == expected).all()


def test_every_float16_is_read_exactly():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)]
    for width in (1, 16):  # One at a time, and as a vector.
        rows = np.pad(values[:, None], ((0, 0), (0, width - 1))).view(np.int16)
        found = paired_distances(rows, np.arange(len(rows))[None], np.ones((1, width), "f4"), True)
        assert (found[0] == -2 * values.astype("f4")).all()


@pytest.mark.parametrize("storage", [*STORAGES, "bytes"])
def test_distances_and_products_at_every_width(storage):
    for width in range(1, 70):
        values, queries = 256 * rng(width).random((5, width), "f4"), rng(0).random((2, width), "f4")
        values = np.floor(values) if storage == "bytes" else values
        rows = stored([values].copy, values.shape, storage.replace("bytes", "lossless"))
        np.testing.assert_allclose(
            decoded(rows), values, atol={"int8": 1.01, "float16": 0.07}.get(storage, 0)
        )
        pairs, values = np.tile(np.arange(5), (2, 1)), decoded(rows)
        np.testing.assert_allclose(
            paired_distances(rows, pairs, queries), naive.all_distances(values, queries) ** 2, rtol=1e-5
        )
        np.testing.assert_allclose(
            paired_distances(rows, pairs, queries, True), -2 * queries @ values.T, rtol=1e-5
        )


@pytest.mark.parametrize("n_queries", [1, 5, 40])
@pytest.mark.parametrize("n_rows", [1, 17, 1024, 2500])
def test_exact_search_equals_a_sort(n_rows, n_queries):
    rows, queries = naive.clustered(n_rows, 19), naive.clustered(n_queries, 19, seed=1)
    subset = np.flatnonzero(rng(0).random(n_rows) < 0.7) if n_rows > 1 else np.arange(1)
    k = min(7, len(subset))
    order = naive.all_distances(rows[subset], queries).argsort(axis=1)[:, :k]
    assert (exact_search(rows, queries, k, subset)[1] == subset[order]).all()
    order = naive.all_distances(rows[subset], queries, "inner_product").argsort(axis=1)[:, :k]
    assert (exact_search(rows, queries, k, subset, by_product=True)[1] == subset[order]).all()


@pytest.mark.parametrize("n_rows", [1, 5, 6, 13])
def test_projection_is_a_matrix_product_that_keeps_distances(n_rows):
    rows = naive.clustered(200, 21)
    projection = make_projection(*principal_axes(rows, 21, rng(0)), rng(0))
    points = project(projection, rows[:n_rows])
    matrix = projection.axes.swapaxes(0, 1).reshape(21, -1)
    np.testing.assert_allclose(points, (rows[:n_rows] - projection.origin) @ matrix, atol=1e-5)
    np.testing.assert_allclose(project(projection.rounded(), rows[:n_rows]), points, atol=1e-3)
    np.testing.assert_allclose(
        naive.all_distances(points, points), naive.all_distances(rows[:n_rows], rows[:n_rows]), atol=1e-4
    )


def estimator(codes):
    prepare, scan = codes.prepare, codes.scan

    @numba.njit
    def estimate(table, groups, points, ceiling):
        visited, scores = np.empty(2000, np.int32), np.empty(2000, np.int32)
        weights = np.empty(8 * points.shape[1], np.int8)
        query = points, 0, weights, prepare(table, points, 0, weights), ceiling
        scan(table, groups, query, (points, groups[:0]), visited, scores)
        return scores[: len(table.members)].view(np.float32)

    return estimate


ESTIMATE = {2: estimator(lookup_codes), 4: estimator(dot_codes)}


@pytest.mark.parametrize("ceiling", [0, 2000])
@pytest.mark.parametrize("bits, width", [(4, 32), (4, 96), (2, 32), (2, 160)])
def test_scan_equals_its_formula_and_is_as_near_the_truth_as_claimed(bits, width, ceiling):
    points, centres, query = (rng(n).normal(size=(n, width)).astype("f4") for n in (900, 3, 1))
    groups, extra = rng(0).integers(3, size=900), rng(1).random(900, "f4")
    packer = Packer(centres, np.bincount(groups), bits, by_product=bool(ceiling))
    packer.add(points, groups[:, None], 0, 0, extra)
    table, centres = packer.table, decoded(packer.table.centres)
    scores = ESTIMATE[bits](table, np.arange(3, dtype=np.int32), query, np.float32(ceiling))
    assert np.isinf(scores[table.members < 0]).all()
    scores = scores[table.members >= 0][np.argsort(table.members[table.members >= 0])]

    residuals, gaps = points - centres[groups], query - centres[groups]
    energy, codes = (residuals**2).sum(axis=1), naive.codes(residuals, bits)
    dots = energy / (codes * residuals).sum(axis=1) * (codes * gaps).sum(axis=1)
    scores -= extra + (ceiling - (points**2).sum(axis=1) if ceiling else 0)
    noise = 2 * NOISE[bits] * np.sqrt((gaps**2).sum(axis=1) * energy / width)
    assert (np.abs(scores - ((gaps**2).sum(axis=1) + energy - 2 * dots)) < 0.5 * noise + 0.01 * width).all()
    errors = (scores - naive.all_distances(points, query)[0] ** 2) / noise
    assert abs(errors.mean()) < 0.2 and 0.7 < errors.std() < 1.1


@numba.njit
def select(scores, count, wanted):
    positions = np.empty_like(scores)
    pad(scores, count)
    limit = rough_threshold(scores, count, wanted, np.empty_like(scores))[1]
    return positions[: gather(scores, count, limit, positions)]


def test_selection_returns_the_lowest_and_few_more():
    for seed in range(200):
        count, wanted = 16 * rng(seed).integers(1, 200), rng(seed + 1).integers(1, 80)
        values = rng(seed).random(count + STRIDE, "f4") ** 8
        values[rng(seed).random(len(values)) < 0.2] = np.inf
        chosen = select(values.view(np.int32), count, wanted)
        assert min(wanted, np.isfinite(values[:count]).sum()) <= len(chosen) <= 1.6 * wanted + 3
        assert set(chosen) == set(np.argsort(values[:count])[: len(chosen)])


def test_second_leaves_follow_the_soar_rule():
    leaves, points = naive.clustered(30, 8), naive.clustered(50, 8, seed=1)
    squared, nearest = exact_search(leaves, points, 6)
    first, others = points - leaves[nearest[:, 0]], points[:, None] - leaves[nearest[:, 1:]]
    losses = (others**2).sum(axis=2) + 1.5 * np.einsum("ij,ikj->ik", first, others) ** 2 / squared[:, :1]
    assert (
        second_leaves(leaves, squared, nearest) == nearest[np.arange(50), 1 + losses.argmin(axis=1)]
    ).all()


def test_editing_a_callee_recompiles_its_caller(tmp_path):
    (package := tmp_path / "cbir").mkdir()
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(
        "from cbir.callee import value\nfrom etree.jit import kernel\n@kernel\ndef run():\n    "
        "return value()\n"
    )
    for number in (1, 22):
        (package / "callee.py").write_text(
            f"from etree.jit import inner\n@inner\ndef value():\n    return {number}\n"
        )
        command = [sys.executable, "-c", "from cbir.caller import run; print(run())"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        assert int(subprocess.check_output(command, cwd=tmp_path, env=environment)) == number


def test_a_damaged_kernel_cache_is_written_again(tmp_path):
    (tmp_path / "small.py").write_text("from etree.jit import kernel\n@kernel\ndef run():\n    return 7\n")
    command = [sys.executable, "-c", "from small import run; print(run(), len(run.stats.cache_hits))"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run():
        return subprocess.check_output(command, cwd=tmp_path, env=environment).split()

    run()
    for pattern in ("*.nbc", "*.nbi"):
        next(tmp_path.rglob(pattern)).write_bytes(b"")
        assert [run(), run()] == [[b"7", b"0"], [b"7", b"1"]]


def test_a_strided_array_is_refused_and_not_misread():
    rows = naive.clustered(4, 64)
    with pytest.raises(Exception, match="C-ordered"):
        paired_distances(rows[:, ::2], np.zeros((4, 1), int), rows[:, :32].copy())
