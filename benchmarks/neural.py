"""Neural features on Corel-5K: speed and accuracy beside the bare model, and search by words."""

import argparse
import csv
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score
from timing import seconds

from cbir import Collection, Embeddings, Neural, TagOptions

MODELS = ("facebook/dinov2-small", "google/siglip-base-patch16-224")
BARE = """
import sys, numpy, torch, transformers
from PIL import Image
model, listing = sys.argv[1:]
network = transformers.AutoModel.from_pretrained(model).eval()
processor = transformers.AutoImageProcessor.from_pretrained(model)
paths, vectors = open(listing + ".txt").read().splitlines(), []
with torch.inference_mode():
    for start in range(0, len(paths), 16):
        inputs = processor(images=list(map(Image.open, paths[start : start + 16])), return_tensors="pt")
        vectors.append(getattr(network, "get_image_features", network)(**inputs).pooler_output)
numpy.save(listing + ".npy", torch.cat(vectors).numpy())
"""


def process_seconds(*arguments: object) -> float:
    command = [sys.executable, *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def accuracy(collection: Collection, corel: Path) -> str:
    collection.update(labels=[corel / "themes.csv"])
    precision = collection.evaluate_retrieval(k=10)[-1]["precision"]
    collection.update(labels=[corel / "train.csv"])
    return (
        f"precision@10 {precision:.3f}, F1 {collection.evaluate_tagging([TagOptions()])[0]['image_f1']:.3f}"
    )


def beside_bare_model(corel: Path, count: int) -> None:
    paths = sorted((corel / "train").resolve().iterdir())
    paths = paths[:: len(paths) // count][:count]
    for model in MODELS:
        Neural(model).settings()  # The conversion happens once, and is not timed.
        with tempfile.TemporaryDirectory() as folder:
            work = Path(folder)
            (work / "bare.txt").write_text("\n".join(map(str, paths)))
            theirs = process_seconds("-c", BARE, model, work / "bare")
            options = ("--features=neural", "--model", model, "--index", work / "ours")
            ours = process_seconds("-m", "cbir", "index", *paths, *options)
            print(f"{model}: bare {theirs:.1f} s, cbir index {ours:.1f} s, {theirs / ours:.2f} times")
            (bare := Collection.create(work / "theirs", [Embeddings(work / "bare.npy")])).update(paths)
            print(f"  bare: {accuracy(bare, corel)}; ours: {accuracy(Collection.open(work / 'ours'), corel)}")


def words(corel: Path, index: Path) -> None:
    """Five examples are drawn for each word that has ten, and none of the rankings is judged on those."""
    collection, carriers = Collection.open(index), defaultdict(list)
    for name in ("train.csv", "test.csv"):
        for row in csv.DictReader((corel / name).read_text().splitlines()):
            for word in filter(None, row["labels"].split(";")):
                carriers[word].append(str((corel / row["path"]).resolve()))
    rng, scores = np.random.default_rng(0), defaultdict(list)

    def precision(word: str, examples: list[str], **request: object) -> float:
        hits = [hit for hit in collection.search(k=len(collection), **request) if hit.path not in examples]
        return average_precision_score([word in hit.labels for hit in hits], -np.arange(len(hits)))

    for word, paths in carriers.items():
        scores["mAP of all words"].append(precision(word, [], text=word))
        found, exact = ({hit.id for hit in collection.search(text=word, exact=one)} for one in (False, True))
        scores["share of the exact top ten"].append(len(found & exact) / 10)
        if len(paths) >= 10:
            examples = rng.choice(paths, 5, replace=False).tolist()
            scores["text"].append(precision(word, examples, text=word))
            scores["five examples"].append(precision(word, examples, like=examples))
            scores["both"].append(precision(word, examples, like=examples, text=word))
    for name, values in scores.items():
        print(f"{name}: {np.mean(values):.3f} over {len(values)} words")


def start_up(index: Path, image: Path) -> None:
    def best(*arguments: object) -> float:
        return min(process_seconds(*arguments) for _ in range(3))

    floor = best("-c", "import numba, h5py")
    for query in ([image], ["--text", "a red boat"]):
        taken = best("-m", "cbir", "query", "--index", index, *query)
        print(f"cbir query {query[0]}: {taken:.2f} s, {taken / floor:.1f} times the import of numba and h5py")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corel", type=Path, help="a folder with train/, test/ and their label files")
    parser.add_argument("--index", type=Path, help="all of it, labelled, with the text feature: test words")
    parser.add_argument("--image", type=Path, help="a new picture, to time a query of that index")
    parser.add_argument("--count", type=int, default=750, help="photos beside the bare model; 0 for none")
    given = parser.parse_args()
    if given.count:
        beside_bare_model(given.corel, given.count)
    if given.index:
        words(given.corel, given.index)
    if given.index and given.image:
        start_up(given.index, given.image)
