"""Tagging from a few labels, pictures of another domain, and what `sample` gains over chance."""

import itertools

import numpy as np
import scipy.optimize
import scipy.sparse
from kinds import indexed, parser, relabel, sets

from cbir import Collection
from cbir.images.walk import images_in
from cbir.retrieval.joining import fit_joining, joined, stored_codes
from cbir.tagging import coverage
from cbir.tagging.linear import sigmoid

TRIALS, TESTED = 10, 1000
DISTINCT = ("trouser", "bag", "sneaker")  # No other class of Fashion-MNIST looks like the first two.


def some_labels(
    kinds: dict[str, str], chosen: list[str], each: int, rng: np.random.Generator
) -> dict[str, str]:
    paths = ([path for path in kinds if kinds[path] == kind] for kind in chosen)
    return {str(path): kinds[path] for own in paths for path in rng.choice(own, each, replace=False)}


def few_labels(collection: Collection, kinds: dict[str, str], others: list[str], fixed: tuple = ()) -> str:
    rng, right, wrong, claims, strays = np.random.default_rng(1), [], [], [], []
    for _ in range(TRIALS):
        chosen = list(fixed or rng.choice(sorted(set(kinds.values())), 3, replace=False))
        relabel(collection, some_labels(kinds, chosen, 7, rng))
        hits = collection.browse(limit=TESTED, unlabelled=True)
        for hit, tags in zip(hits, collection.tag_many([hit.item for hit in hits]), strict=True):
            if kinds[hit.path] in chosen:
                right.append(kinds[hit.path] in [tag.label for tag in tags])
            else:
                wrong.append(bool(tags))
            claims += [(tag.probability, tag.label == kinds[hit.path]) for tag in tags]
        strays += map(bool, collection.tag_many(others[:20]))
    figures = np.mean(right), np.mean(wrong), *np.mean(claims, axis=0), np.mean(strays)
    return "right {:.2f}, others labelled {:.2f}, claimed {:.2f} and true {:.2f}, other domain {:.2f}".format(
        *figures
    )


def sampling(collection: Collection, kinds: dict[str, str], others: list[str]) -> str:
    def accuracy(paths: list[str]) -> float:
        relabel(collection, {path: kinds[path] for path in paths})
        hits = collection.browse(limit=len(kinds), unlabelled=True)
        tags = collection.tag_many([hit.item for hit in hits])
        return np.mean(
            [bool(own) and own[0].label == kinds[hit.path] for hit, own in zip(hits, tags, strict=True)]
        )

    relabel(collection, {})
    ours = accuracy([hit.path for hit in collection.sample(200)])
    random = [
        accuracy(np.random.default_rng(seed).choice(list(kinds), 200, False).tolist()) for seed in range(3)
    ]
    strays = np.mean(list(map(bool, collection.tag_many(others))))
    return f"sample 200: {ours:.3f}; at random: {np.mean(random):.3f}, other domain {strays:.2f}"


def coverage_cases(collection: Collection, kinds: dict[str, str]) -> list[tuple[np.ndarray, ...]]:
    """Return the terms, the labelled shares and the truth for many ways of labelling a little."""
    snapshot, rng, cases = collection._reader.snapshot(), np.random.default_rng(0), []
    columns, rows = snapshot.dense_or_thumbnails(snapshot.choose(None)), snapshot.shuffled
    codes, paths = stored_codes(columns, rows), [file.name for file in snapshot.files(rows)]
    names, classes = np.unique([kinds[path] for path in paths], return_inverse=True)
    plans = [*[(3, 7)] * 10, *[(1, 7)] * 3, *[(2, 4), (5, 7), (3, 15), (len(names), 7)] * 2]
    choices = [some_labels(kinds, rng.choice(names, count, False), each, rng) for count, each in plans]
    for chosen in [*choices, *(rng.choice(paths, count, False) for count in (60, 200))]:
        is_known = np.isin(paths, list(chosen))
        vectors = joined(columns, codes, fit_joining(columns, stored_codes(columns, rows[is_known])).recipe)
        matrix = scipy.sparse.csr_array(classes[is_known, None] == np.unique(classes[is_known]), dtype="f4")
        model = coverage.fit_coverage(vectors[is_known], vectors[~is_known][: coverage.SAMPLE], matrix, 2)
        tested = rng.permutation(np.flatnonzero(~is_known))[:800]
        found = coverage.evidence(model, vectors[tested], np.full(len(tested), -1))
        cases.append((*found, np.isin(classes[tested], classes[is_known])))
    return cases


def fit_weights(cases: list[tuple[np.ndarray, ...]]) -> np.ndarray:
    terms, labelled, truth = map(np.concatenate, zip(*cases, strict=True))

    def loss(weights: np.ndarray) -> float:
        covered = (labelled + (1 - labelled) * sigmoid(terms @ weights)).clip(1e-6, 1 - 1e-6)
        return -np.log(np.where(truth, covered, 1 - covered)).mean()

    return scipy.optimize.minimize(loss, np.zeros(terms.shape[1])).x.round(2)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument(
        "--fit", action="store_true", help="print weights for cbir/tagging/coverage.py instead"
    )
    given = options.parse_args()
    everything, strangers = sets(given), images_in([given.other])[::20]
    collections = {name: indexed(given.work, name, list(kinds)) for name, kinds in everything.items()}
    if given.fit:
        print(
            fit_weights(
                list(itertools.chain(*map(coverage_cases, collections.values(), everything.values())))
            )
        )
    else:
        for name, own in everything.items():
            print(f"{name}: {few_labels(collections[name], own, strangers)}")
            print(f"  {sampling(collections[name], own, strangers)}", flush=True)
        name = "Fashion-MNIST"
        print(f"{name}, {DISTINCT}: {few_labels(collections[name], everything[name], strangers, DISTINCT)}")
