"""Commands that build an index and look after it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cbir.cli.console import note, print_count, print_json, print_table, say, short
from cbir.cli.label_files import Encoding, LabelColumns, PathColumn, Separator
from cbir.cli.labels import note_lookalikes
from cbir.cli.options import DEFAULT_INDEX, Index, Jobs, Json, Scheduler, collection_at

if TYPE_CHECKING:
    from cbir.features.base import Feature
    from cbir.indexing.report import UpdateReport

_COUNTS = ("added", "changed", "moved", "unchanged", "missing", "skipped")
_SHOWN = 10

Folders = Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help="Folders or images.")]
Features = Annotated[
    str | None,
    typer.Option(
        metavar="A,B",
        help="Any of hsv, hsv-blocks, sift, c-sift, hsv-sift, rgb-sift, vlad, neural, text, "
        "and default (hsv,sift,vlad).",
    ),
]
Model = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="A Hugging Face model or folder, for neural; for text if --features has that and not neural.",
    ),
]
Embeddings = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Add your own vectors, from a .npy or HDF5 file.")
]
Force = Annotated[bool, typer.Option("--force", help="Go on even if a whole folder is absent.")]


def _features(
    names: str | None, model: str | None, embeddings: Path | None, index: Path
) -> "str | list[str | Feature] | None":
    """Join the options into one list. A model or embeddings alone come on top of the usual ones."""
    from cbir import Embeddings, Neural, Text
    from cbir.features.registry import listed
    from cbir.store.manifest import is_vacant

    named = listed(names) if names else []
    network = Text if Text.name in named and Neural.name not in named else Neural
    extras = [*([network(model)] if model else []), *([Embeddings(embeddings)] if embeddings else [])]
    if not extras:
        return names
    base = (
        listed(names or "default")
        if names or is_vacant(index)
        else list(collection_at(index).info().features)
    )
    return [*(name for name in base if all(name != extra.name for extra in extras)), *extras]


def _some(names: Sequence[str]) -> str:
    """List the first few, and count the rest."""
    listed = ", ".join(names[:_SHOWN])
    return listed if len(names) <= _SHOWN else f"{listed}, and {len(names) - _SHOWN:,} more"


def _note_aside(count: int) -> None:
    if count:
        note(
            f"The labels of {count:,} absent pictures are kept aside until they return. "
            "`cbir labels` lists them, and `cbir prune --discard-labels` forgets them."
        )


def print_report(report: "UpdateReport", as_json: bool) -> None:
    """Print what an update did."""
    for path, reason in list(report.reasons.items())[:_SHOWN]:
        note(f"Skipped {short(path)}: {reason}")
    if len(report.reasons) > _SHOWN:
        note(f"... and {len(report.reasons) - _SHOWN} more, which `cbir info` lists.")
    for path, reading in report.label_files.items():
        note(f"Read {path}: {reading}.")
    if report.commonest:
        note(f"Commonest labels: {', '.join(f'{name!r} ({n:,})' for name, n in report.commonest.items())}")
    note_lookalikes(report.lookalike_labels)
    if report.placeholders:
        note(f"{report.placeholders:,} files are only in the cloud. They are read once you download them.")
    if report.unmatched:
        note(f"{len(report.unmatched)} rows of the label file match no image: {_some(report.unmatched)}")
        if not report.labelled:
            note(
                "A path may be relative to the label file, or any ending that only one image's path has. "
                "A row with a fingerprint waits for that very picture; delete that column to go by paths."
            )
    if report.aside:
        note(
            f"Other content has replaced {len(report.aside):,} labelled pictures, whose labels are kept "
            f"aside: {_some(list(map(short, report.aside)))}. "
            "If it is an edit, run `cbir labels PATH --restore`."
        )
    for folder in report.absent:
        note(
            f"{short(folder)} is not there. If it has moved, index its new place and the labels will follow."
        )
    counts = {name: getattr(report, name) for name in _COUNTS}
    if report.labelled or report.unmatched:
        counts |= {"labelled": report.labelled, "unmatched": len(report.unmatched)}
    if report.placeholders:
        counts["placeholders"] = report.placeholders
    if report.aside:
        counts["aside"] = len(report.aside)
    if as_json:
        print_json(counts)
    else:
        say(", ".join(f"{count:,} {name}" for name, count in counts.items()))


def index(
    paths: Folders = None,
    labels: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A CSV, TSV, JSON, .xlsx or ImageCLEF label file. Repeatable."),
    ] = None,
    encoding: Encoding = None,
    path_column: PathColumn = None,
    label_columns: LabelColumns = None,
    separator: Separator = None,
    labels_from_folders: Annotated[
        bool | None, typer.Option(help="Label images with their folders' names, from now on; or stop that.")
    ] = None,
    features: Features = None,
    model: Model = None,
    embeddings: Embeddings = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Leave out matching files and folders, from now on."),
    ] = None,
    clear_excludes: Annotated[
        bool, typer.Option("--clear-excludes", help="Forget earlier --exclude patterns.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would be read.")] = False,
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Create or update an index. With no PATH, rescan the known folders.

    Example: cbir index ~/Pictures --labels labels.csv
    """
    from cbir import LabelFormat

    report = collection_at(index, jobs, scheduler).update(
        paths or (),
        labels,
        label_format=LabelFormat(
            encoding=encoding, path_column=path_column, label_columns=label_columns or (), separator=separator
        ),
        features=_features(features, model, embeddings, index),
        labels_from_folders=labels_from_folders,
        exclude=exclude or (),
        clear_excludes=clear_excludes,
        dry_run=dry_run,
    )
    print_report(report, as_json)


def rebuild(
    paths: Folders = None,
    features: Features = None,
    model: Model = None,
    embeddings: Embeddings = None,
    force: Force = False,
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Read every file again, keeping the labels. This mends damage and renews the vocabularies.

    Example: cbir rebuild --features hsv,c-sift,vlad
    """
    chosen = _features(features, model, embeddings, index)
    print_report(
        collection_at(index, jobs, scheduler).rebuild(paths or (), features=chosen, force=force), as_json
    )


def remove(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Indexed folders or files.")],
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Forget files and their labels. No file is deleted.

    A file that is still in a known folder returns at the next update, unless it is excluded.

    Example: cbir remove ~/Pictures/screenshots
    """
    print_count("removed", collection_at(index, jobs).remove(paths), as_json)


def prune(
    force: Force = False,
    discard_labels: Annotated[
        bool, typer.Option("--discard-labels", help="Also forget the labels of absent pictures, for good.")
    ] = False,
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Forget the files that `cbir index` found missing. Their labels are kept, in case they return.

    Example: cbir index && cbir prune
    """
    collection = collection_at(index, jobs)
    print_count("pruned", collection.prune(force=force, discard_labels=discard_labels), as_json)
    _note_aside(collection.info().aside)


def verify(index: Index = DEFAULT_INDEX, as_json: Json = False) -> None:
    """Check every byte of the index against its checksums.

    Example: cbir verify --index photos.cbir
    """
    collection = collection_at(index)
    if not (faults := collection.verify()):
        _note_aside(collection.info().aside)
    if as_json:
        print_json({"ok": not faults, "faults": faults})
    else:
        for line in faults or ["The index is sound."]:
            say(line)
    if faults:
        raise typer.Exit(1)


def info(index: Index = DEFAULT_INDEX, as_json: Json = False) -> None:
    """Show what the index holds, and which files were skipped and why.

    Example: cbir info --json
    """
    summary = collection_at(index).info()
    if as_json:
        print_json(summary)
        return
    labels = [f"{name} ({count})" for name, count in summary.labels.items()]
    facts = {
        "index": f"{summary.path} ({summary.bytes / 1e6:,.1f} MB)",
        "images": f"{summary.images:,}, of which {summary.labelled:,} labelled",
        "missing": summary.missing,
        "aside": summary.aside and f"the labels of {summary.aside:,} absent pictures",
        "pending": summary.pending and f"{summary.pending:,}; run `cbir index` to finish",
        "folders": _some(summary.folders),
        "excluded": ", ".join(summary.excludes),
        "features": ", ".join(
            f"{name} ({', '.join(map(str, settings.values()))})" if settings else name
            for name, settings in summary.features.items()
        ),
        "labels": _some(labels),
    }
    for name, fact in facts.items():
        if fact:
            say(f"{name:<9} {fact}")
    print_table([{"skipped": short(path), "reason": reason} for path, reason in summary.skipped.items()])
