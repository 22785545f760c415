"""Query a simulated million photos: python benchmarks/million.py INDEX WORK

The index's largest segment is copied until there are a million rows, so WORK needs about 20 GB.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from interfaces import CBIR, latency, process

from cbir import Collection
from cbir.images.fingerprint import Fingerprint
from cbir.indexing.session import writing
from cbir.store.manifest import DATA, Segment, new_file_name

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    folder = shutil.copytree(arguments.index, arguments.work.resolve() / "million.cbir")
    sample = Collection.open(folder).browse(limit=20)
    with writing(folder, {}) as writer:
        catalogue, rng = writer.catalogue, np.random.default_rng(0)
        largest = max(writer.manifest.segments, key=lambda segment: segment.size)
        like = catalogue.file(sample[0].id)
        while len(catalogue.owners) < arguments.rows:
            codes = {feature: new_file_name() for feature in largest.codes}
            for feature, name in codes.items():
                shutil.copy(folder / DATA / largest.codes[feature], folder / DATA / name)
            numbers = range(len(catalogue.owners), len(catalogue.owners) + largest.size)
            ids = writer.add_files({b"/simulated/%09d.jpg" % number: like.stamp for number in numbers})
            hashes = map(tuple, rng.integers(-(2**63), 2**63, (len(ids), 2)).tolist())
            catalogue.put(
                [
                    like._replace(id=file.id, path=file.path, fingerprint=Fingerprint(content))
                    for file, content in zip(catalogue.files(ids), hashes, strict=True)
                ]
            )
            writer.add_segment(Segment(largest.size, codes), ids, [None] * len(ids))
        writer.commit()
    collection = Collection.open(folder)
    print(f"{len(collection):,} images, {collection.info().bytes / 1e9:.1f} GB")
    for features in (None, "hsv,vlad"):
        print(
            f"search({features=}):",
            latency(lambda hit, only=features: collection.search(hit.item, features=only), sample),
        )
    print("cbir query:", process([*CBIR, "query", sample[0].path, "--index", folder]))
    shutil.rmtree(folder)
