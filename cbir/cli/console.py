"""Results on stdout; progress and messages on stderr."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import typer

from cbir.text import printable, to_json

_QUIET_SECONDS = 0.5  # Work that is over by then shows no bar.
_LOG_SECONDS = 10


class _ProgressBar:
    """One bar for the current stage in a terminal; elsewhere, a line now and then."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._stage, self._began, self._logged = "", 0.0, 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if stage != self._stage:
            self.close()
            self._stage, self._began, self._logged = stage, now, now
        if not sys.stderr.isatty():
            if now > self._logged + _LOG_SECONDS:
                self._logged = now
                note(f"{stage}: {done} of {total}")
        elif done >= total:
            self.close()
        elif self._bar or not done or now > self._began + _QUIET_SECONDS:
            self._bar = self._bar or self._open(stage)
            self._bar.update(self._bar.task_ids[0], completed=done, total=total)

    def _open(self, stage: str) -> Any:
        from rich import console, progress

        columns = (
            "{task.description}",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
        )
        bar = progress.Progress(
            progress.SpinnerColumn(),
            *columns,
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task(stage)
        bar.start()
        return bar

    def close(self) -> None:
        """Take the bar off the screen."""
        if self._bar:
            self._bar.stop()
            self._bar = None


progress = _ProgressBar()
_first_compilation = threading.Lock()


def note(message: str) -> None:
    """Tell the user something that is not a result."""
    print(printable(message), file=sys.stderr, flush=True)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def show_messages() -> None:
    """Pass on what the library logs, such as the download of a model."""
    logger = logging.getLogger("cbir")
    logger.handlers, logger.propagate = [_Notes()], False
    logger.setLevel(logging.INFO)


def show_compiling() -> None:
    """Say, once, that kernels are being compiled. Loading them from the cache is silent."""
    from numba.core import event

    class Listener(event.Listener):
        def on_start(self, event: Any) -> None:
            if _first_compilation.acquire(blocking=False):
                note("Compiling for this processor, which takes up to a minute. The result is kept.")

        def on_end(self, event: Any) -> None:
            pass

    event.register("numba:compile", Listener())


def say(text: str, *, bold: bool = False) -> None:
    """Print a line of results."""
    progress.close()
    typer.secho(printable(text), bold=bold or None)


def print_json(record: Any) -> None:
    """Print a dictionary or a dataclass on one line."""
    progress.close()
    print(to_json(record))


def print_paths(paths: Iterable[str], null: bool) -> None:
    """Print paths for another program: as their very bytes, unless a person is looking."""
    progress.close()
    for path in paths:
        # With lines, a newline in a name would hand the reader a path that we never found.
        is_raw = not sys.stdout.isatty() and (null or "\n" not in path)
        sys.stdout.buffer.write(os.fsencode(path if is_raw else printable(path)) + (b"\0" if null else b"\n"))


def print_csv(text: str) -> None:
    """Print a table as UTF-8 for a file, or made harmless for a terminal."""
    progress.close()
    shown = "".join(printable(line) + "\n" for line in text.split("\n")[:-1]) if sys.stdout.isatty() else text
    sys.stdout.buffer.write(shown.encode(errors="backslashreplace"))


def short(path: str) -> str:
    """Shorten a path below the current folder."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or abs(value) >= 0.1 else f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def print_table(rows: Sequence[Mapping[str, object]], header: bool = True) -> None:
    """Print aligned columns, leaving out those that are empty. Nothing wraps, so paths can be copied."""
    from rich.cells import cell_len

    if not rows:
        return
    columns = []
    for name in rows[0]:
        cells = [_cell(row[name]) for row in rows]
        if any(cells):
            if header:
                cells.insert(0, name.replace("_", " "))
            width, is_number = max(map(cell_len, cells)), isinstance(rows[0][name], int | float)
            gaps = [" " * (width - cell_len(cell)) for cell in cells]
            columns.append(
                [gap + cell if is_number else cell + gap for gap, cell in zip(gaps, cells, strict=True)]
            )
    for number, line in enumerate(zip(*columns, strict=True)):
        say("  ".join(line).rstrip(), bold=header and not number)


def print_rows(rows: Sequence[Mapping[str, object]], as_json: bool) -> None:
    """Print a table, or its rows as JSON."""
    if as_json:
        for row in rows:
            print_json(row)
    else:
        print_table(rows)


def print_count(name: str, count: int, as_json: bool) -> None:
    """Print how many things a command has dealt with."""
    if as_json:
        print_json({name: count})
    else:
        say(f"{count:,} {name}")
