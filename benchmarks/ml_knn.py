"""ML-kNN on Mulan's scene and yeast against the published figures: python benchmarks/ml_knn.py FOLDER

The protocol is that of Tsoumakas et al. (IEEE TKDE, 2011): ten random splits with 66% for training.
As in Mulan, each column is scaled to the range that it has in the training rows.
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.sparse

from cbir.cli.console import print_table
from cbir.evaluation.metrics import scores
from cbir.tagging.method import Examples
from cbir.tagging.voting import ML_KNN
from etree.jit import Array

PUBLISHED = {
    "scene": {"micro_f1": (72.3, 1.1), "macro_f1": (72.6, 1.4)},
    "yeast": {"micro_f1": (63.9, 1.1), "macro_f1": (36.3, 0.8)},
}


def one_split(vectors: Array, label_matrix: Array, seed: int) -> dict[str, float]:
    training, test = np.split(
        np.random.default_rng(seed).permutation(len(label_matrix)), [round(0.66 * len(label_matrix))]
    )
    scaled = (vectors / np.ptp(vectors[training], axis=0)).astype(np.float32)
    examples = Examples(
        scaled[training],
        scipy.sparse.csr_array(label_matrix[training].astype("f4")),
        np.empty(0),
        np.empty(0),
    )
    opinion = ML_KNN.predict(
        ML_KNN.fit(examples, "", 1), examples.label_matrix, scaled[test], np.full(len(test), -1)
    )
    return scores(opinion.signals[..., 0] > 0.5, label_matrix[test] > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.npz with X_train, Y_train, X_test and Y_test")
    folder, rows = parser.parse_args().folder, []
    for name, figures in PUBLISHED.items():
        data = {key.lower(): array for key, array in np.load(folder / f"{name}.npz").items()}
        vectors, label_matrix = (
            np.concatenate([data[f"{kind}_train"], data[f"{kind}_test"]]) for kind in "xy"
        )
        splits = [one_split(vectors, label_matrix, seed) for seed in range(10)]
        for score, (published, deviation) in figures.items():
            ours = 100 * float(np.mean([split[score] for split in splits]))
            rows.append(
                {
                    "set": name,
                    "score": score,
                    "ours": ours,
                    "published": published,
                    "deviations": (ours - published) / deviation,
                }
            )
    print_table(rows)
