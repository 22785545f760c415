"""Time the page in Chromium: python benchmarks/page.py INDEX FOLDER

A view has appeared when its first card is in the page. Each is opened six times, a second apart.
Duplicates and the audit are those of one indexed FOLDER, and their first time includes the job itself.
Scrolling moves a quarter of the window at every frame, through 5,000 pictures whose thumbnails are new.
"""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from cbir import Collection

APPEARING = """([link, selector]) => new Promise((resolve) => {
    const start = performance.now(), old = document.querySelector(selector);
    location.hash = link;
    const look = () => {
        const found = document.querySelector(selector);
        found && found !== old ? resolve(performance.now() - start) : requestAnimationFrame(look);
    };
    look();
})"""
SCROLLING = """() => new Promise((resolve) => {
    const gaps = [];
    let last = performance.now();
    const step = (now) => {
        gaps.push(now - last);
        last = now;
        scrollBy(0, innerHeight / 4);
        const at = Number(document.querySelector(".card").dataset.at);
        at < 5000 ? requestAnimationFrame(step) : resolve(gaps);
    };
    requestAnimationFrame(step);
})"""


def measure(address: str, collection: Collection, folder: Path) -> None:
    keys = [f"{hit.id}-{hit.content}" for hit in collection.browse(offset=500, limit=6)]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(address)
        views = (
            "search",
            "search?after=2000",
            "search?image={}",
            "map",
            "tag",
            "tag?open={}",
            f"duplicates?folder={folder}",
            f"audit?folder={folder}",
        )
        for view in views:
            selector = ".stage img" if "open" in view else ".card, .message:not(.waiting)"
            links = [f"#/{view.format(key)}{'&' if '?' in view else '?'}run={key[:8]}" for key in keys]
            times = []
            for link in links:
                page.wait_for_timeout(1000)
                times.append(page.evaluate(APPEARING, [link, selector]))
            first, *others = times
            print(
                f"{view}: first {first:.0f} ms, then {np.median(others):.0f} and at most {max(others):.0f}",
                flush=True,
            )
        page.evaluate(APPEARING, ["#/search", ".card"])
        median, high, worst = np.quantile(gaps := page.evaluate(SCROLLING), [0.5, 0.95, 1])
        print(f"scrolling took {sum(gaps) / 1000:.0f} s")
        print(f"frames {median:.0f} ms apart, {high:.0f} at 95%, at most {worst:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    index = given.index
    command = [sys.executable, "-m", "cbir", "serve", "--index", index, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            measure(
                re.search(r"http\S+", server.stderr.readline())[0],
                Collection.open(index),
                given.folder.resolve(),
            )
        finally:
            server.kill()
