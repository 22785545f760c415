"""The command that finds duplicates, and moves spare ones aside."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cbir.cli import sheets
from cbir.cli.console import note, print_json, print_paths, print_table, say, short
from cbir.cli.filters import with_filters
from cbir.cli.options import DEFAULT_INDEX, Index, Jobs, Json, Null, Paths, Sheet, at_most_one, collection_at
from cbir.errors import CbirError

if TYPE_CHECKING:
    from cbir.duplicates.moving import MoveReport
    from cbir.duplicates.results import Duplicates
    from cbir.retrieval.filters import Filters


def _megabytes(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:,.1f} MB" if n_bytes >= 1e6 else f"{-(-n_bytes // 1000)} kB"


def _print_group(group: "Duplicates") -> None:
    say(f"{group.kind}: keep {short(group.keep)}, as {group.reason}", bold=True)
    spare = set(group.spare)
    rows = [
        {
            "role": "  spare" if file.path in spare else "  keep",
            "path": short(file.path),
            "size": "{} x {}".format(*file.size),
            "bytes": _megabytes(file.bytes),
            "date": (file.taken or file.modified).replace("T", " "),
            "note": file.note,
        }
        for file in group.files
    ]
    print_table(rows, header=False)


def _note_spares(groups: list["Duplicates"]) -> None:
    spare = {path for group in groups for path in group.spare}
    if sizes := [file.bytes for group in groups for file in group.files if file.path in spare]:
        note(f"{len(sizes):,} spare files take {_megabytes(sum(sizes))}. `--move-to DIR` moves them aside.")


def _print_moves(report: "MoveReport", verb: str, as_json: bool) -> None:
    for path, reason in report.left.items():
        note(f"Left {short(path)}: {reason}")
    if as_json:
        print_json({verb: len(report.moved), "sidecars": report.sidecars, "left": len(report.left)})
    else:
        say(f"{len(report.moved):,} {verb}, with {report.sidecars:,} sidecars")
    if report.left:
        raise typer.Exit(1)


@with_filters
def duplicates(
    *,
    spare: Annotated[
        bool, typer.Option("--spare", help="Print only the files that can go without any loss, one a line.")
    ] = False,
    prefer: Annotated[
        list[str] | None,
        typer.Option(metavar="FOLDER", help="Among equals, keep the file in this folder. Repeatable."),
    ] = None,
    move_to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Move the spare files there, with their sidecars.")
    ] = None,
    undo: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Put back all that was moved there.")
    ] = None,
    bursts: Annotated[
        bool, typer.Option("--bursts", help="Also group shots of one moment, the sharpest first.")
    ] = False,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="List only pairs of one of these images and an indexed one."),
    ] = None,
    filters: "Filters",
    sheet: Sheet = None,
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
    as_json: Json = False,
    paths: Paths = False,
    null: Null = False,
) -> None:
    """List identical files, copies, variants and crops, and say which are spare. Nothing is deleted.

    Example: cbir duplicates --prefer originals/ --move-to spares/
    """
    at_most_one(json=as_json, paths=paths or null)
    at_most_one(against=against, spare=spare, undo=undo)
    at_most_one(against=against, move_to=move_to)
    at_most_one(against=against, bursts=bursts)
    at_most_one(move_to=move_to, undo=undo, paths=paths or null)
    sheets.check(sheet)
    collection = collection_at(index, jobs)
    if undo:
        _print_moves(collection.restore_spares(undo), "restored", as_json)
        return
    errors: list[CbirError] = []
    only_spares = spare or bool(move_to)
    groups = collection.duplicates(
        against,
        prefer=prefer or (),
        variants=not only_spares,
        bursts=bursts,
        filters=filters,
        on_error=errors.append,
    )
    if only_spares:
        groups = [group for group in groups if group.spare]
    if sheet:
        sheets.draw_groups(groups, sheet)
    if move_to:
        report = collection.move_spares(groups, move_to)
        if report.moved:
            note(f"To put them back, run: cbir duplicates --undo {shlex.quote(str(move_to))}")
        _print_moves(report, "moved", as_json)
        return
    if as_json:
        for group in groups:
            print_json(group)
    elif spare or paths or null:
        print_paths(
            dict.fromkeys(path for group in groups for path in (group.spare if spare else group.paths)), null
        )
    else:
        for group in groups:
            _print_group(group)
        _note_spares(groups)
    for error in errors:
        note(f"Error: {error}")
    if not groups:
        note("No spare files." if spare else "No duplicates among the rest." if errors else "No duplicates.")
    if errors:
        raise typer.Exit(1)
