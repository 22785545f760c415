"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cbir.cli.console import progress, show_compiling
from cbir.errors import UsageError

if TYPE_CHECKING:
    from cbir.collection import Collection

DEFAULT_INDEX = Path("index.cbir")

Index = Annotated[
    Path, typer.Option("--index", envvar="CBIR_INDEX", metavar="DIR", help="The index's folder.")
]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, max=1024, metavar="N", help="Threads.  [default: all cores]"),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
Paths = Annotated[bool, typer.Option("--paths", help="Print only paths, one a line.")]
Null = Annotated[bool, typer.Option("-0", "--null", help="Like --paths, with a NUL after each.")]
UseFeatures = Annotated[
    str | None, typer.Option("--features", metavar="A,B", help="Use only these of the index's features.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask scheduler's workers.")
]
Sheet = Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw a contact sheet (.png or .jpg).")]


def collection_at(index: Path, jobs: int | None = None, scheduler: str | None = None) -> "Collection":
    """Refer to an index, with progress and compiling reported on stderr."""
    from cbir.collection import Collection

    show_compiling()
    return Collection(index, n_jobs=jobs, scheduler=scheduler, progress=progress)


def at_most_one(**flags: object) -> None:
    """Refuse options that exclude one another."""
    if len(given := [f"--{name.replace('_', '-')}" for name, value in flags.items() if value]) > 1:
        raise UsageError(f"{' and '.join(given)} do not go together")
