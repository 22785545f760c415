"""Trial queries with their true neighbours, by which a build chooses its codes and its effort."""

from typing import NamedTuple

import numpy as np

from etree.exact import exact_search
from etree.growth import RESOLUTION
from etree.jit import Array
from etree.storage import decoded, rounding_steps

NEIGHBOUR_COUNTS = (10, 100)
_SAMPLE_ROWS, _STRANGERS = 1000, 400
_FEWEST_QUERIES = 50  # With fewer, measured recall says little.
_LONELY_SHARE = 0.2
_USUAL = 2  # Of the median to the tenth neighbour.
_TAIL = 1.5  # Scans are dear: with an exponential tail, this sends one ordinary query in 20,000 to one.


class Probes(NamedTuple):
    """Four kinds of query, in random order, on each of which a recall must hold.

    Sample rows are the ordinary kind. The lonely ones among them stand for queries that have no
    close match. Strangers, wild or not, are made up: they have no near-copies to flatter a search.
    """

    queries: Array
    measures: Array  # Of each query's nearest rows, ascending. The first, often its own, is not counted.
    neighbours: Array
    is_stranger: Array
    is_wild: Array
    is_lonely: Array
    usual: float  # A squared distance that few ordinary queries reach, even with what is dropped of them.
    farthest: float  # A query whose tenth neighbour lies beyond this is unlike them all.
    held_out: Array  # The sample's row numbers, which training must leave out.


def _strangers(sample: Array, by_product: bool, rng: np.random.Generator) -> Array:
    """Make up queries: half are blends of two rows, and the other, wild half resemble no row."""
    lengths = np.linalg.norm(sample - np.median(sample, axis=0), axis=1)
    middle = sample[lengths <= np.quantile(lengths, 0.95)].mean(axis=0, dtype=np.float64)
    picks = sample[rng.integers(len(sample), size=(8, _STRANGERS // 4))] - middle
    blends = picks[:2].mean(axis=0), picks[:2].sum(axis=0) / 2**0.5
    wild = picks.sum(axis=0) / 8**0.5, -picks[0]
    if by_product:  # A query is then a direction, which need not be one that the rows take.
        blends, wild = (blends[0], wild[1]), tuple(rng.standard_normal(picks[:2].shape) - middle)
    return (middle + np.concatenate([*blends, *wild])).astype(np.float32)


def make_probes(rows: Array, by_product: bool, rng: np.random.Generator, n_jobs: int) -> Probes | None:
    """Draw the queries and search them exactly. Return None if the rows are nearly all copies."""
    held_out = rng.choice(len(rows), min(_SAMPLE_ROWS, len(rows) // 4), replace=False)
    sample = decoded(rows[held_out])
    strangers, order = _strangers(sample, by_product, rng), rng.permutation(len(sample) + _STRANGERS)
    queries, is_stranger = np.vstack([sample, strangers])[order], order >= len(sample)
    if by_product:
        queries /= np.linalg.norm(queries, axis=1, keepdims=True) + np.float32(1e-30)
    measures, neighbours = exact_search(rows, queries, NEIGHBOUR_COUNTS[-1] + 1, None, n_jobs, by_product)
    # Among many copies of itself, a query is answered by any effort.
    tenth, lengths = measures[:, NEIGHBOUR_COUNTS[0]], np.einsum("ij,ij->i", queries, queries)
    useful = lengths > 0 if by_product else tenth > RESOLUTION * lengths
    ordinary = useful & ~is_stranger
    if ordinary.sum() < _FEWEST_QUERIES:
        return None
    is_lonely = ordinary & (tenth >= np.quantile(tenth[ordinary], 1 - _LONELY_SHARE))
    high, highest = np.quantile(tenth[useful], [0.9, 0.995])
    is_wild = order >= len(sample) + _STRANGERS // 2
    usual, farthest = _USUAL * float(np.median(tenth[ordinary])), float(highest + _TAIL * (highest - high))
    if by_product:  # Products say nothing of how remote a query is.
        usual, farthest = 0.0, np.inf
    kinds = is_stranger[useful], is_wild[useful], is_lonely[useful]
    return Probes(queries[useful], measures[useful], neighbours[useful], *kinds, usual, farthest, held_out)


def rounding_loss(probes: Probes, rows: Array, by_product: bool) -> float:
    """Estimate the share of true neighbours that rounding the rows to int8 has put out of reach."""
    if rows.dtype != np.int8:
        return 0.0
    ordinary, k, rng = ~probes.is_stranger, NEIGHBOUR_COUNTS[0], np.random.default_rng(0)
    measures, steps = probes.measures[ordinary, 1:], rounding_steps(rows[probes.neighbours[ordinary, 1], :])
    # Each coordinate is off by up to half a step, and the measure by twice that along the gap.
    errors = 2 * steps / 12**0.5 * (1 if by_product else np.sqrt(measures))
    ranks = (measures + errors * rng.standard_normal(measures.shape)).argsort(axis=1)[:, :k]
    return float((ranks >= k).mean())
