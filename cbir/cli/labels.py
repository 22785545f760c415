"""The command that edits and exports labels."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cbir.cli.console import note, print_csv, say, short
from cbir.cli.options import DEFAULT_INDEX, Index, collection_at
from cbir.errors import UsageError

if TYPE_CHECKING:
    from cbir.collection import Collection


def note_lookalikes(lookalikes: dict[str, str]) -> None:
    """Point out new labels that differ from old ones only by case."""
    for new, old in lookalikes.items():
        note(f"The new label {new!r} differs from {old!r} only by case. `cbir labels --rename` joins them.")


def _export(collection: "Collection", output: Path | None) -> None:
    from cbir.images.suffixes import suffix_of
    from etree.durable import replacing

    if output and suffix_of(bytes(output)) not in (b"csv", b"txt"):  # Least of all a picture's name.
        raise UsageError(f"--output writes CSV, so {output} should end in .csv")
    n_rows = collection.export_labels(table := io.StringIO(newline=""))
    if not output:
        print_csv(table.getvalue())
        return
    with replacing(output.expanduser()) as file:
        file.write(table.getvalue().encode("utf-8-sig"))  # Excel needs the mark.
    say(f"{n_rows:,} rows written")


def _write_xmp(collection: "Collection", images: list[str] | None) -> None:
    report = collection.write_xmp(images)
    for path, reason in report.left.items():
        note(f"Left {short(path)}: {reason}")
    say(f"{len(report.written):,} sidecars written, {report.unchanged:,} unchanged")
    if report.left:
        raise typer.Exit(1)


def labels(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH]...", help="The indexed images to edit, or folders of them."),
    ] = None,
    add: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Give them this label. Repeatable.")
    ] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Take this label off. Repeatable.")
    ] = None,
    restore: Annotated[
        bool, typer.Option("--restore", help="Give them the labels of the pictures that they replaced.")
    ] = False,
    rename: Annotated[
        tuple[str, str] | None, typer.Option(metavar="OLD NEW", help="Rename a label on every picture.")
    ] = None,
    write_xmp: Annotated[
        bool, typer.Option("--write-xmp", help="Put the labels into XMP sidecars. No image is touched.")
    ] = False,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the CSV to this file.")] = None,
    index: Index = DEFAULT_INDEX,
) -> None:
    """Edit labels. With nothing to edit, print all as CSV, which `cbir index --labels` reads.

    Example: cbir labels beach/ --add sea --remove lake
    """
    from cbir.images.walk import images_in
    from cbir.store.labels import differing_by_case

    if paths and (rename or output):
        raise UsageError("--rename and --output apply to all labels, and take no PATH")
    is_edit = bool(add or remove or restore)
    if bool(paths) != is_edit and not (paths and write_xmp):
        raise UsageError("to edit labels, give both the images and --add, --remove or --restore")
    collection, images = collection_at(index), images_in(paths) if paths else []
    if rename:
        say(f"{collection.rename_label(*rename):,} renamed")
    if restore:
        say(f"{collection.restore_labels(images):,} restored")
    if add:
        known = collection.info().labels
        collection.add_labels(dict.fromkeys(images, add))
        note_lookalikes(differing_by_case(add, known))
    if remove:
        collection.remove_labels(dict.fromkeys(images, remove))
    if add or remove:
        say(f"{len(set(images)):,} edited")
    if output or not (is_edit or rename or write_xmp):
        _export(collection, output)
    if write_xmp:
        _write_xmp(collection, images or None)
