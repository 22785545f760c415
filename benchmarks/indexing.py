"""Time whole first runs beside another version: python benchmarks/indexing.py CHECKOUT FOLDER...

CHECKOUT holds the other version's `cbir` and `etree`. Each runs twice in turn, and its better time counts.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import interleaved

from cbir.cli.console import print_table


def index(checkout: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as work:
        command = [sys.executable, "-P", "-m", "cbir", "index", folder, "--index", Path(work, "index")]
        subprocess.run(
            command, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True, capture_output=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    given = parser.parse_args()
    checkouts, rows = {"other": given.checkout.resolve(), "ours": Path(__file__).resolve().parents[1]}, []
    for folder in given.folders:
        times = interleaved(
            {name: functools.partial(index, one, folder) for name, one in checkouts.items()}, 2
        )
        rows.append({"folder": folder.name, **times, "times_as_fast": times["other"] / times["ours"]})
    print_table(rows)
