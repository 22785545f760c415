"""Choosing how many principal components the codes keep, and how many bits each takes."""

import numpy as np

from etree.cost import codes_cost
from etree.exact import exact_search
from etree.jit import Array
from etree.probes import NEIGHBOUR_COUNTS, Probes
from etree.projection import PANEL
from etree.storage import decoded, dimensions
from etree.table import DOT_BITS, LOOKUP_BITS, NOISE

# A score counts this share of what it cannot see: the squared length that the projection drops of a
# row, or a node's squared radius. A query's neighbours agree with it on the rest.
UNSEEN_SHARE = 0.4
_QUERIES, _POOL = 60, 500
_STRANGERS_SHARE = 0.1  # Among near-copies, only they show what short codes would lose.
_SHORTLIST_RECALL = 0.98  # The rerank may lose only part of what a recall of 0.95 allows.
_FEWEST_LOOKUP_DIMENSIONS = 48  # In fewer, two bits a coordinate say too little.
# Lookup tables round a query by its distance from the origin, which drowns neighbours this much nearer.
_FINEST_LOOKUP = 0.01  # In squared distance.


def _places(
    rows: Array, queries: Array, origin: Array, axes: Array, widths: Array, bits: int, by_product: bool
) -> Array:
    """For each width, return the places at which noisy codes put each query's ten nearest rows."""
    rng, places, (few, many) = np.random.default_rng(0), [], NEIGHBOUR_COUNTS
    pools = exact_search(rows, queries, min(_POOL, len(rows)), by_product=by_product)[1]
    kept = (np.arange(axes.shape[1])[:, None] < widths).astype(np.float32)
    for query, pool in zip((queries - (0 if by_product else origin)) @ axes, pools, strict=True):
        others = decoded(rows[pool]) - origin
        points = others @ axes
        centre = points[:many].mean(axis=0)  # That stands in for a leaf.
        if by_product:
            gap, estimates = query, -2 * query * points @ kept
        else:
            dropped = (others**2).sum(axis=1, keepdims=True) - points**2 @ kept
            gap, estimates = query - centre, (points - query) ** 2 @ kept + UNSEEN_SHARE * dropped
        residual = np.median((points[:many] - centre) ** 2 @ kept, axis=0)
        errors = 2 * NOISE[bits] * np.sqrt(gap**2 @ kept) * np.sqrt(residual / widths)
        estimates = estimates + errors * rng.standard_normal((len(pool), 1))
        places.append((estimates[:, None] <= estimates[:few]).sum(axis=0))
    return np.concatenate(places).T


def choose_codes(
    rows: Array, probes: Probes, origin: Array, axes: Array, by_product: bool
) -> tuple[int, int]:
    """Return the components and the bits. Longer codes cost in the scan, and shorter in the rerank.

    Each width is tried on the task of picking a query's nearest rows from a pool.
    """
    ordinary, strangers = (probes.queries[kind] for kind in (~probes.is_stranger, probes.is_stranger))
    near, far = np.maximum(probes.measures[~probes.is_stranger][:, NEIGHBOUR_COUNTS], 1e-30).T
    is_fine = np.median(near) < _FINEST_LOOKUP * np.median(((ordinary - origin) ** 2).sum(axis=1))
    bits = (
        DOT_BITS
        if (is_fine and not by_product) or dimensions(rows) < _FEWEST_LOOKUP_DIMENSIONS
        else LOOKUP_BITS
    )
    widths = np.arange(PANEL, axes.shape[1] + PANEL, PANEL)
    # In d dimensions, ten times the neighbours lie within 10^(2/d) times the squared distance.
    intrinsic_dimension = 2 * np.log(10) / max(np.median(np.log(far) - np.log(near)), 0.1)
    shortlists = np.zeros(len(widths))
    for queries, share in ((ordinary[:_QUERIES], 1), (strangers[: _QUERIES // 2], _STRANGERS_SHARE)):
        places = _places(rows, queries, origin, axes, widths, bits, by_product)
        needed = np.quantile(places, _SHORTLIST_RECALL, axis=1)
        shortlists += share * needed / (1.05 - needed / _POOL)  # Rows beyond a full pool intrude too.
    return int(widths[codes_cost(rows, intrinsic_dimension, widths, bits, shortlists).argmin()]), bits
