"""Choosing how many principal components the codes keep, and how many bits each takes."""

import numpy as np

from etree.cost import codes_cost, rerank_cost
from etree.exact import exact_search
from etree.jit import Array
from etree.lookup_codes import NOISE
from etree.probes import NEIGHBOUR_COUNTS, Probes
from etree.projection import PANEL
from etree.storage import decoded, dimensions
from etree.table import DOT_BITS

# A score counts this share of what it cannot see: the squared length that the projection drops of a
# row, or a node's squared radius. A query's neighbours agree with it on the other half.
UNSEEN_SHARE = 0.5
_QUERIES, _POOL = 60, 500
_STRANGERS_SHARE = 0.1  # Among near-copies, only they show what short codes would lose.
_SHORTLIST_RECALL = 0.98  # The rerank may lose only part of what a recall of 0.95 allows.
_SHORTLIST_MARGIN = 1.5  # The noise also sends a query into more leaves.
_FEWEST_LOOKUP_DIMENSIONS = 48  # In fewer, two bits a coordinate say too little.
# Lookup tables round a query by its distance from the origin, which drowns neighbours this much nearer.
_FINEST_LOOKUP = 0.01  # In squared distance.


def width_multiple(bits: int) -> int:
    """Return the multiple of coordinates that fills whole panels, and pairs of lines."""
    return max(PANEL, 2 * PANEL // bits)


def _shortlists(
    rows: Array, queries: Array, origin: Array, axes: Array, kinds: list[tuple[int, int]], by_product: bool
) -> Array:
    """For each kind of code, return the places at which it puts each query's ten nearest rows."""
    rng, places = np.random.default_rng(0), []
    widths, depths = np.array(kinds).T
    noises = np.array([NOISE[bits] for bits in depths]) / widths**0.5
    pools = exact_search(rows, queries, min(_POOL, len(rows)), by_product=by_product)[1]
    for query, pool in zip((queries - (0 if by_product else origin)) @ axes, pools, strict=True):
        others = decoded(rows[pool]) - origin
        points = others @ axes
        centre = points[: NEIGHBOUR_COUNTS[-1]].mean(axis=0)  # That stands in for a leaf.
        terms = -2 * query * points if by_product else (points - query) ** 2 - UNSEEN_SHARE * points**2
        gap = query if by_product else query - centre
        kept = np.arange(axes.shape[1])[:, None] < widths
        estimates, gaps, residuals = (
            part @ kept.astype(np.float32) for part in (terms, gap**2, (points - centre) ** 2)
        )
        estimates += 0 if by_product else UNSEEN_SHARE * (others**2).sum(axis=1, keepdims=True)
        errors = 2 * np.sqrt(gaps) * np.sqrt(np.median(residuals[: NEIGHBOUR_COUNTS[-1]], axis=0)) * noises
        estimates += errors * rng.standard_normal((len(pool), 1))
        places.append((estimates[:, None] <= estimates[: NEIGHBOUR_COUNTS[0]]).sum(axis=0))
    return np.concatenate(places).T


def choose_codes(
    rows: Array, probes: Probes, origin: Array, axes: Array, by_product: bool
) -> tuple[int, int]:
    """Return the components and the bits. Longer codes cost in the scan, and shorter in the rerank.

    Each kind is tried, with its noise, on the task of picking a query's nearest rows from a pool.
    """
    ordinary, strangers = (probes.queries[kind] for kind in (~probes.is_stranger, probes.is_stranger))
    near, far = np.maximum(probes.measures[~probes.is_stranger][:, NEIGHBOUR_COUNTS], 1e-30).T
    is_fine = not by_product and np.median(near) < _FINEST_LOOKUP * np.median(
        ((ordinary - origin) ** 2).sum(axis=1)
    )
    depths = (DOT_BITS,) if is_fine or dimensions(rows) < _FEWEST_LOOKUP_DIMENSIONS else (1, 2)
    kinds = [
        (width, bits)
        for bits in depths
        for width in range(width_multiple(bits), axes.shape[1] + width_multiple(bits), width_multiple(bits))
    ]
    # In d dimensions, ten times the neighbours lie within 10^(2/d) times the squared distance.
    intrinsic_dimension = 2 * np.log(10) / max(np.median(np.log(far) - np.log(near)), 0.1)
    costs = np.array([codes_cost(rows, intrinsic_dimension, *kind) for kind in kinds])
    for queries, share in ((ordinary[:_QUERIES], 1), (strangers[: _QUERIES // 2], _STRANGERS_SHARE)):
        places = _shortlists(rows, queries, origin, axes, kinds, by_product)
        shortlists = np.quantile(places, _SHORTLIST_RECALL, axis=1)
        # Rows beyond the pool intrude too, the more so the fuller it is.
        costs += share * _SHORTLIST_MARGIN * rerank_cost(rows) * shortlists / (1.05 - shortlists / _POOL)
    return kinds[costs.argmin()]
