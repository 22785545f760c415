"""Making sure that Ctrl-C ends a command.

A KeyboardInterrupt can be lost: Python drops one that is raised in a finaliser, and NumPy one that
is raised while it probes an object's attributes. So it is raised again until it takes effect.
"""

import _thread
import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any

from cbir.cli.console import note

_INTERRUPTED = 130
_RETRY_SECONDS = 0.1


def _insist() -> None:
    while True:
        time.sleep(_RETRY_SECONDS)
        _thread.interrupt_main()


def _report_unraisable(unraisable: Any) -> None:
    if not isinstance(unraisable.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(unraisable)


@contextlib.contextmanager
def ending_on_interrupt() -> Iterator[None]:
    """End the process once a Ctrl-C has unwound the block."""
    pressed = False

    def interrupt(*_: object) -> None:
        nonlocal pressed
        if not pressed:
            pressed = True
            _thread.start_new_thread(_insist, ())  # `threading` takes locks that this thread may hold.
        if sys.exception() is None:  # Otherwise it may be saving what was done.
            raise KeyboardInterrupt

    if callable(signal.getsignal(signal.SIGINT)):  # A background job must go on ignoring it.
        signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = _report_unraisable
    try:
        yield
    finally:
        if pressed:  # What was done is committed; do not wait for the threads.
            note("Interrupted.")
            os._exit(_INTERRUPTED)
