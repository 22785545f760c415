"""How likely a picture is to be of a kind that the labels cover.

A tagger knows only what was labelled: shown five bears, it takes everything for a bear. The
unlabelled pictures show what else there is. The examples are diffused over the neighbour graph of
both, and a picture is covered if about as much reaches it as reaches an example from the others
(the reasoning of Elkan and Noto). How far that can be trusted depends on how sharply the reached
part of the graph ends.
"""

import numpy as np

from cbir.retrieval.edges import Neighbours
from cbir.retrieval.joining import fit_reduction, reduced
from cbir.tagging.linear import sigmoid
from cbir.tagging.method import LabelMatrix
from etree.arrayfile import Arrays, group_of, prefixed
from etree.index import TreeIndex
from etree.jit import Array

FEWEST_UNLABELLED = 16
SAMPLE = 2000  # Of the unlabelled. In a larger graph, a few examples would not reach one another.
_MOST_EXAMPLES = 20_000
_STEPS, _DECAY = 20, 0.93
_FOLDS = 24
_PRIOR_EXAMPLES = 2  # A label's level starts from that of all labels, as if so many examples had shown it.
_OWN_SHARE = 0.5  # Of what returns to a single example.
_TRACE = 0.05  # Of the mean level: less than this is as good as nothing.
_HALF, _SEVENTH = -0.5, -2  # As logarithms, roughly.
# For the terms of `evidence`. They were fitted on subsets of Corel's discs, on Fashion-MNIST and on
# handwritten digits, in the way of benchmarks/few_labels.py --fit.
WEIGHTS = np.array([3.5, 2.4, 1.3, -1.05, 2.0, -0.3])


def _walks(step: Array, seeds: Array) -> tuple[Array, Array]:
    """Return the seeds' mean over all walks from each node, and over the longest alone."""
    total, weights = np.zeros_like(seeds), _DECAY ** np.arange(_STEPS, dtype=np.float32)
    for weight in weights / weights.sum():
        seeds = step @ seeds
        total += weight * seeds
    return total, seeds


def fit_coverage(examples: Array, unlabelled: Array, label_matrix: LabelMatrix, n_jobs: int) -> Arrays:
    """Link the vectors of the examples and of a sample of the other pictures, and diffuse the former."""
    step, from_others = len(examples) // _MOST_EXAMPLES + 1, np.ones(len(examples), np.float32)
    vectors, label_matrix = np.concatenate([examples[::step], unlabelled]), label_matrix[::step]
    count = label_matrix.shape[0]
    reduction = fit_reduction(vectors)
    index = TreeIndex.build(reduced(vectors, reduction), n_jobs=n_jobs)
    neighbours = Neighbours.within(index, n_jobs)
    adjacency = neighbours.adjacency()
    degrees = adjacency.sum(axis=1)
    transitions = (adjacency / degrees[:, None]).tocsr()
    masses = np.sqrt(degrees.mean() / degrees[:count])  # Or an example at the rim would count for nothing.

    own, folds = np.arange(count), np.argsort(np.argsort(label_matrix.argmax(axis=1))) % _FOLDS
    seeds = np.zeros((len(vectors), _FOLDS), np.float32)
    seeds[own, folds] = masses
    by_fold, farthest = _walks(transitions, seeds)
    reached = by_fold.sum(axis=1)
    left_out = (reached[:count] - by_fold[own, folds]).clip(min=0)

    sizes = label_matrix.sum(axis=0)
    # A new picture has all examples to draw on.
    whole = sizes / np.maximum(sizes - np.ceil(sizes / _FOLDS), 1)
    levels = (whole * (left_out @ label_matrix) + _PRIOR_EXAMPLES * left_out.mean()) / (
        sizes + _PRIOR_EXAMPLES
    )
    # One or two examples hardly reach one another, and can speak only for their closest surroundings.
    levels = np.maximum(levels, _OWN_SHARE * (by_fold[own, folds] @ label_matrix) / np.maximum(sizes, 1) ** 2)
    seeds = np.zeros((len(vectors), 2), np.float32)
    seeds[:count] = np.column_stack(
        [masses * (label_matrix @ levels) / label_matrix.sum(axis=1), np.ones(count)]
    )
    weighted, labelled = _walks(transitions, seeds)[0].T
    trace = _TRACE * reached.mean()
    expected = (weighted + 1e-3 * trace * left_out.mean()) / (reached + 1e-3 * trace)
    values = np.column_stack([reached, expected, farthest.sum(axis=1), labelled]).astype(np.float32)

    ratios = np.log((reached + trace) / (expected + trace))
    fringe = np.count_nonzero((ratios[count:] > _SEVENTH) & (ratios[count:] < _HALF))
    core = np.count_nonzero(ratios[count:] >= _HALF)
    typical = np.median(np.log((left_out + trace) / (expected[:count] + trace)))
    share = min(2 * np.mean(ratios[count:] > typical), 1)  # Of all pictures, that are covered.
    summary = [trace, reached[count:].mean(), np.log((fringe + 5) / (core + 5)), share]
    from_others[::step] = left_out / (reached[:count] + 1e-30)
    model = {
        "values": values,
        "from_others": from_others,
        "reach": neighbours.reach,
        "summary": np.array(summary, np.float32),
    }
    return model | reduction | prefixed("index", index.to_arrays())


def evidence(model: Arrays, vectors: Array, own: Array) -> tuple[Array, Array]:
    """Return the terms of each vector's log-odds, and the labelled share of its surroundings."""
    neighbours = Neighbours.around(reduced(vectors, model), TreeIndex.from_arrays(group_of("index", model)))
    values, reach = model["values"][neighbours.nodes].astype(np.float32), model["reach"][neighbours.nodes]
    reached, expected, farthest, labelled = neighbours.average(values, reach).T
    kept = np.where(own < 0, 1, model["from_others"][own])  # An example does not vouch for itself.
    reached, farthest, labelled = kept * reached, kept * farthest, kept * labelled
    trace, usual, fringe, share = model["summary"]
    terms = (
        np.log((reached + trace) / (expected + trace)),  # Is it reached as an example is?
        np.log((expected + trace) / (usual + trace)),  # Do the examples here keep together?
        np.log((farthest + trace) / (reached + trace)),  # Do long walks stay, or leak away?
        fringe,  # Does the reached part fade out, or end?
        share**4,  # Are the examples a fair sample of everything?
        1,
    )
    return np.column_stack(np.broadcast_arrays(*terms)), labelled


def coverage(model: Arrays, vectors: Array, own: Array) -> Array:
    """Return the probability that each vector is of a covered kind. With no model, all are.

    `own` names the example that each vector is, or -1.
    """
    if not model:
        return np.ones(len(vectors), np.float32)
    terms, labelled = evidence(model, vectors, own)
    return np.asarray(labelled + (1 - labelled) * sigmoid(terms @ WEIGHTS), np.float32)
