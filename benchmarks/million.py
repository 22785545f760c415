"""Query a simulated million photos: python benchmarks/million.py INDEX WORK

The index's largest segment is copied until there are a million rows, so WORK needs about 20 GB.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from interfaces import CBIR, latency, process

from cbir import Collection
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
    with writing(folder, []) as writer:
        manifest, catalogue = writer.manifest, writer.catalogue
        largest = max(manifest.segments, key=lambda segment: segment.size)
        while len(catalogue.owners) < arguments.rows:
            files = {key: new_file_name() for key in largest.files}
            for key, name in files.items():
                shutil.copy(folder / DATA / largest.files[key], folder / DATA / name)
            ids = np.arange(largest.size) + manifest.next_id
            manifest.next_id = manifest.next_id + largest.size
            catalogue.append(ids, [b"/simulated/%09d.jpg" % number for number in ids])
            for column in ("state", "size", "region"):
                catalogue.files[column][-len(ids) :] = catalogue.files[column][0]
            catalogue.files["hash"][-len(ids) :] = np.random.default_rng(ids[0]).integers(
                -(2**63), 2**63, (len(ids), 2)
            )
            writer.add_segment(Segment(largest.size, files), ids, np.full(len(ids), np.nan))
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
