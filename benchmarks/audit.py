"""The audit on planted problems, beside cleanlab on labels and cleanvision on quality."""

import contextlib
import io
from pathlib import Path

import numpy as np
from cleanlab.filter import find_label_issues
from cleanvision import Imagelab
from kinds import indexed, parser, relabel, sets
from PIL import Image, ImageFilter
from scipy import ndimage
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from timing import seconds

from cbir.images.walk import images_in

SHARES = {"wrong-label": 0.05} | dict.fromkeys(
    ("missing-label", "outlier", "blurry", "dark", "bright", "blank"), 0.02
)
CLEANVISION = {"blurry": "blurry", "dark": "dark", "bright": "light", "blank": "low_information"}


def spoilt(image: Image.Image, problem: str, rng: np.random.Generator) -> Image.Image:
    """Each problem comes in two forms, and in a range of strengths."""
    pixels, is_first = np.asarray(image, np.float32), rng.random() < 0.5
    if problem == "blurry" and is_first:
        return image.filter(ImageFilter.GaussianBlur(rng.uniform(1.5, 4)))
    if problem == "blurry":
        pixels = ndimage.uniform_filter1d(pixels, int(rng.integers(7, 15)), axis=int(rng.integers(2)))
    elif problem == "dark":
        pixels = (
            pixels * rng.uniform(0.1, 0.3)
            if is_first
            else 128 * (pixels / 255) ** 2.2 * rng.uniform(0.4, 0.7)
        )
    elif problem == "bright":
        pixels = pixels * rng.uniform(3, 5) if is_first else 255 - (255 - pixels) * rng.uniform(0.15, 0.4)
    else:
        pixels = rng.uniform(0, 255, 3) + rng.normal(0, 1.5 * is_first, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def plant(kinds: dict[str, str], others: list[str], folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Return the labels and the problems, by path."""
    rng, names, labels, problems = np.random.default_rng(2), sorted(set(kinds.values())), {}, {}
    drawn = rng.choice([*SHARES, "sound"], len(kinds), p=[*SHARES.values(), 1 - sum(SHARES.values())])
    folder.mkdir(parents=True, exist_ok=True)
    for number, ((source, kind), problem) in enumerate(zip(kinds.items(), drawn.tolist(), strict=True)):
        image = Image.open(rng.choice(others) if problem == "outlier" else source).convert("RGB")
        path = str(folder / f"{number}.jpg")
        (spoilt(image, problem, rng) if problem in CLEANVISION else image).save(path, quality=92)
        problems[path] = problem
        if problem != "missing-label":
            labels[path] = (
                str(rng.choice([one for one in names if one != kind])) if problem == "wrong-label" else kind
            )
    return labels, problems


def report(tool: str, flagged: dict[str, set[str]], problems: dict[str, str]) -> None:
    def share(found: set[str], problem: str) -> float:
        return np.mean([path in found for path, own in problems.items() if own == problem])

    parts = [
        f"{name} {share(found, name):.2f}/{share(found, 'sound'):.3f}" for name, found in flagged.items()
    ]
    print(f"  {tool}: {', '.join(parts)}; sound flagged {share(set().union(*flagged.values()), 'sound'):.3f}")


def compare(name: str, kinds: dict[str, str], others: list[str], work: Path) -> None:
    labels, problems = plant(kinds, others, work / f"planted {name}")
    relabel(collection := indexed(work, f"planted {name}", list(problems)), labels)
    print(f"{name} (found/sound flagged), audited in {seconds(collection.audit):.1f} s")
    audit = collection.audit()
    report("cbir", {one: {found.path for found in audit if found.problem == one} for one in SHARES}, problems)

    paths, vectors = collection.vectors()
    has_label = np.isin(paths, list(labels))
    paths = np.array(paths)[has_label]
    classes = np.unique([labels[path] for path in paths], return_inverse=True)[1]
    for stretch in (1, 3, 10):  # As a penalty of 1, 1/9 and 1/100.
        model = LogisticRegression(max_iter=500)
        probabilities = cross_val_predict(
            model, stretch * vectors[has_label], classes, method="predict_proba"
        )
        found = set(paths[find_label_issues(classes, probabilities, n_jobs=1)])
        report(f"cleanlab, vectors times {stretch}", {"wrong-label": found}, problems)

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        lab = Imagelab(filepaths=list(problems), verbose=False)
        lab.find_issues({theirs: {} for theirs in CLEANVISION.values()}, n_jobs=1, verbose=False)
    flagged = {
        ours: set(lab.issues.index[lab.issues[f"is_{theirs}_issue"]]) for ours, theirs in CLEANVISION.items()
    }
    report("cleanvision", flagged, problems)


if __name__ == "__main__":
    given = parser(__doc__).parse_args()
    for title, own in sets(given).items():
        if title != "all 50 discs":
            compare(title, own, images_in([given.other]), given.work.resolve())
