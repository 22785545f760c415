"""The commands that tag pictures, and the demo."""

import functools
import io
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cbir.cli.console import note, print_csv, print_json, print_table, say, short
from cbir.cli.indexing import print_report
from cbir.cli.options import DEFAULT_INDEX, Index, Jobs, Json, UseFeatures, at_most_one, collection_at
from cbir.cli.searching import print_hits
from cbir.cli.sheets import draw_hits
from cbir.errors import CbirError, UsageError, checked

if TYPE_CHECKING:
    from cbir.tagging.options import Tag

_MOST_CONCEPTS = 100  # ImageCLEF's limit for one image.
METHOD_HELP = (
    "learnt, vote, two-pass, ml-knn, logistic; for one class an image: softmax, ovr, ovo, dag, hierarchical."
)
THRESHOLD_HELP = "tuned, fixed, cardinality, top or fallback."

Top = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Give each image its N most probable labels.")
]
Learner = Annotated[
    str, typer.Option(metavar="NAME", help="The base of the linear methods: logistic or svm.")
]


def _print_tags(tagged: dict[str, list["Tag"]]) -> None:
    rows: list[dict[str, object]] = []
    for image, tags in tagged.items():
        for tag in tags:
            voters = ", ".join(Path(path).name for path in tag.neighbours[:3])
            rows.append(
                {
                    "image": short(image) if tag is tags[0] else "",
                    "label": tag.label,
                    "probability": tag.probability,
                    "voted_by": voters,
                }
            )
        if not tags:
            rows.append({"image": short(image), "label": "(none)", "probability": "", "voted_by": ""})
    print_table(rows)


def _table(tagged: dict[str, list["Tag"]], imageclef: int | None) -> str:
    from cbir.labels.files import write_label_table

    table = io.StringIO(newline="")
    if imageclef is None:
        write_label_table(
            table,
            ((image, ";".join(tag.label for tag in tags)) for image, tags in tagged.items()),
            ("path", "labels"),
        )
    else:
        rows = (
            (Path(image).stem, ";".join(tag.label for tag in tags[:_MOST_CONCEPTS]))
            for image, tags in tagged.items()
        )
        write_label_table(table, rows, *{2019: ((), "\t"), 2025: (("ID", "CUIs"), ",")}[imageclef])
    return table.getvalue()


def tag(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Images, or folders of them.")],
    candidates: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="Consider only these labels. With the text feature, any words will do."
        ),
    ] = None,
    method: Annotated[str, typer.Option(metavar="NAME", help=METHOD_HELP)] = "learnt",
    threshold: Annotated[str, typer.Option(metavar="RULE", help=THRESHOLD_HELP)] = "tuned",
    top: Top = None,
    learner: Learner = "logistic",
    captions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The images' captions, for a text model to read.")
    ] = None,
    features: UseFeatures = None,
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a label file.")] = False,
    imageclef: Annotated[
        int | None, typer.Option(metavar="YEAR", help="Print an ImageCLEF run in the form of 2019 or 2025.")
    ] = None,
) -> None:
    """Suggest labels for images, from the labelled ones in the index. Nothing is stored.

    Example: cbir tag new/ --top 5 --csv > suggested.csv
    """
    from cbir.images.walk import images_in

    at_most_one(json=as_json, csv=as_csv, imageclef=imageclef)
    images = list(dict.fromkeys(images_in(paths)))
    if imageclef not in (None, 2019, 2025):
        raise UsageError(f"--imageclef takes 2019 or 2025, not {imageclef}")
    stem, count = Counter(Path(image).stem for image in images).most_common(1)[0]
    if imageclef and count > 1:
        raise UsageError(f"an ImageCLEF run names each id once, but {count} images are called {stem!r}")
    tag_many = functools.partial(
        collection_at(index, jobs).tag_many,
        captions=captions,
        method=method,
        learner=learner,
        features=features,
        candidates=() if candidates is None else candidates.split(","),
    )
    answers = tag_many(images, threshold=threshold, top=top)
    if imageclef and (bare := [at for at, tags in enumerate(answers) if tags == []]):
        # The official checker rejects a row with no concept.
        for at, tags in zip(bare, tag_many([images[at] for at in bare], top=1), strict=True):
            answers[at] = tags
    tagged = {
        image: tags for image, tags in zip(images, answers, strict=True) if not isinstance(tags, CbirError)
    }
    for error in answers:
        if isinstance(error, CbirError):
            note(f"Error: {error}")
    if as_json:
        for image, tags in tagged.items():
            print_json({"image": image, "labels": tags})
    elif as_csv or imageclef:
        print_csv(_table(tagged, imageclef))
    else:
        _print_tags(tagged)
    if len(tagged) < len(images):
        raise typer.Exit(1)


def demo(
    folder: Annotated[Path, typer.Argument(help="Where the photos and the contact sheet go.")] = Path(
        "cbir-demo"
    ),
    index: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The index's folder.  [default: FOLDER/index.cbir]")
    ] = None,
    jobs: Jobs = None,
) -> None:
    """Index, search and tag some sample photos. Nothing is downloaded.

    Example: cbir demo
    """
    from cbir.demo import write_demo

    index = index or folder / "index.cbir"
    queries = [str(query.resolve()) for query in write_demo(folder)]
    collection = collection_at(index, jobs)
    say(f"Indexing {folder / 'photos'}", bold=True)
    print_report(collection.update(folder / "photos", folder / "labels.csv"), as_json=False)
    results = list(map(checked, collection.search_many(queries, 5)))
    say("")
    say(f"The photos most like {short(queries[1])}", bold=True)
    print_hits(None, results[1])
    say("")
    say("Tags for photos that the index has not seen", bold=True)
    _print_tags(dict(zip(queries, map(checked, collection.tag_many(queries)), strict=True)))
    draw_hits(list(zip(queries, results, strict=True)), None, folder / "sheet.jpg")
    say("")
    say(f"The hits are drawn in {folder / 'sheet.jpg'}. To browse them: cbir serve --index {index}")
