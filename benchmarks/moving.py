"""Kill `--move-to` and `--undo` at random moments: python benchmarks/moving.py PHOTOS OTHER_DRIVE

Every other round moves to OTHER_DRIVE, where a move is a copy. The clock starts once files begin to move.
"""

import argparse
import hashlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from cbir import Collection
from cbir.images.walk import images_in

N_SPARES = 60
ANNOUNCING = """
import sys
from cbir.cli import app, options
def progress(stage, done, total):
    if stage.startswith("Moving") and not done:
        print(flush=True)
options.progress = progress
app.main()
"""


def digests(*folders: Path) -> dict[Path, bytes]:
    files = (path for folder in folders for path in folder.rglob("*") if path.suffix in (".jpg", ".xmp"))
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def killed(arguments: list[object], seconds: float) -> bool:
    command = [sys.executable, "-c", ANNOUNCING, "duplicates", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        time.sleep(seconds)
        process.kill()
        return not process.stdout.read()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("other_drive", type=Path)
    parser.add_argument("--kills", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as near, tempfile.TemporaryDirectory(dir=arguments.other_drive) as far:
        (library := Path(near, "library")).mkdir()
        for number, photo in enumerate(images_in([arguments.photos])[: 4 * N_SPARES : 4]):
            for name in (f"{number}.jpg", f"{number} copy.jpg"):
                shutil.copy2(photo, library / name)
            (library / f"{number} copy.jpg.xmp").write_text(str(number))
        collection = Collection.create(Path(near, "index"), "hsv")
        collection.update(library)
        collection.set_labels(dict.fromkeys(library.glob("1* copy.jpg"), "spare"))
        collection.add_labels(
            {library / path.name.replace(" copy", ""): "keeper" for path in library.glob("1* copy.jpg")}
        )
        before, labels = digests(library), collection.info().labels
        rng, n_kills, n_rounds, faults = np.random.default_rng(0), 0, 0, 0
        while n_kills < arguments.kills:
            n_rounds += 1
            aside = Path((near, far)[n_rounds % 2], "aside")
            for option in ("--move-to", "--undo"):
                n_kills += killed([option, aside, "--index", collection.path], rng.uniform(0, 0.08))
                faults += bool(Counter(before.values()) - Counter(digests(library, aside).values()))
            collection.restore_spares(aside)
            faults += digests(library) != before or collection.info().labels != labels
        print(f"{n_kills} kills in {n_rounds} rounds: {faults or 'no'} files or labels lost")
