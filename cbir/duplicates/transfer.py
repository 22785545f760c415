"""Moving one file so that, whenever the process dies, it is whole in at least one of its two places."""

import errno
import os
import shutil
from pathlib import Path

from cbir.images.files import hash_of, is_same_file, open_regular
from etree.durable import sync_file, sync_folder


def _copy_across(source: Path, target: Path) -> None:
    draft = target.with_name(".cbir-moving")  # One name, so that a killed run leaves at most one behind.
    draft.unlink(missing_ok=True)
    try:
        with open_regular(source) as reading, draft.open("xb") as writing:
            shutil.copyfileobj(reading, writing)
            sync_file(writing)
        try:
            shutil.copystat(source, draft)
        except OSError:  # A memory card has no permissions to set.
            status = source.stat()
            os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
        _rename(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _rename(source: Path, target: Path) -> None:
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, "another file is in the way", os.fspath(target))
    os.rename(source, target)
    sync_folder(target.parent)


def are_twins(first: Path, second: Path) -> bool:
    """Say whether two different files have the same bytes, as halfway through a move across drives."""
    content = hash_of(first)
    return content is not None and content == hash_of(second) and not is_same_file(first, second)


def move(source: Path, target: Path) -> None:
    """Move a file, overwriting nothing. If the target has its bytes already, the move is finished."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if not os.path.lexists(target):
        try:
            _rename(source, target)
            return
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        _copy_across(source, target)
    if not are_twins(source, target):
        raise FileExistsError(errno.EEXIST, "another file is in the way", os.fspath(target))
    source.unlink()
