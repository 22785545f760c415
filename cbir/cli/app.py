"""The commands under one name, and how each ends."""

import atexit
import functools
import gc
import io
import os
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer

from cbir.cli import curation, duplicates, indexing, labels, measuring, searching, tagging
from cbir.cli.console import note, progress, show_messages
from cbir.cli.interrupt import ending_on_interrupt
from cbir.cli.parsing import Command
from cbir.errors import CbirError, UsageError

FAILURE, USAGE = 1, 2

# Plain help starts in a third of the time, and shows users' text as it is.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print(metadata.version("etree-cbir"))
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Search, tag and deduplicate images by their content.

    Example: cbir index ~/Pictures && cbir query photo.jpg
    """


def _reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        show_messages()
        try:
            command(**arguments)
            sys.stdout.flush()
        except BrokenPipeError:
            raise
        except (CbirError, OSError, MemoryError) as error:
            progress.close()
            where = (
                f": {os.fsdecode(error.filename)}" if isinstance(error, OSError) and error.filename else ""
            )
            note(f"Error: {getattr(error, 'strerror', None) or str(error) or 'out of memory'}{where}")
            raise typer.Exit(USAGE if isinstance(error, UsageError) else FAILURE) from error
        finally:
            progress.close()

    return run


for _command in (
    tagging.demo, indexing.index, searching.query, tagging.tag, duplicates.duplicates, searching.serve,
    curation.audit, curation.sample, curation.split, curation.export, measuring.evaluate, measuring.bench,
    indexing.info, labels.labels, indexing.remove, indexing.prune, indexing.verify, indexing.rebuild,
):  # fmt: skip
    app.command(cls=Command)(_reporting_errors(_command))


def main() -> None:
    """Run the command line."""
    gc.set_threshold(100_000)  # Imports make many objects and no garbage.
    atexit.register(gc.freeze)  # Nor is there a point in collecting at the end.
    warnings.filterwarnings("ignore", module=r"(PIL|pydicom)\b")  # About metadata, in files that load.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with ending_on_interrupt():
        app(prog_name="cbir", windows_expand_args=False)  # It would expand --exclude's patterns too.
