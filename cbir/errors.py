"""Errors that are the user's to fix. Their messages name the cause and need no traceback."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from types import ModuleType
from typing import TypeVar

Answer = TypeVar("Answer")


class CbirError(Exception):
    """Bad input, or an index that cannot do what was asked."""


class UsageError(CbirError, ValueError):
    """An argument is wrong, or arguments do not go together."""


class NotIndexedError(UsageError):
    """A path that should be an indexed file's is not."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(f"not in the index: {os.fspath(path)!r}")


class GoneError(UsageError):
    """A picture that was named by its content is not there any more."""


class ImageError(CbirError, ValueError):
    """A file is not a picture that can be read."""


class StoreError(CbirError):
    """An index is absent, damaged, too new or in use."""


class MissingExtraError(CbirError):
    """An optional dependency is not installed."""


def checked(answer: Answer | CbirError) -> Answer:
    """Raise an error that stands in for one answer of a batch."""
    if isinstance(answer, CbirError):
        raise answer
    return answer


@contextlib.contextmanager
def checking_arguments() -> Iterator[None]:
    """Report what `etree.arguments` refuses as the user's mistake."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from error


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which command installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{purpose} needs the {extra} extra; in the etree-cbir folder, run: pip install ".[{extra}]"'
        ) from error
