"""Taking a selection away, as a table or as its files."""

import io
import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from cbir.collection import Collection
from cbir.errors import CbirError
from cbir.labels.files import write_label_table
from cbir.retrieval.query import Item
from cbir.retrieval.results import Hit
from cbir.text import printable
from cbir.web.api.messages import Selection, json_response
from cbir.web.recent import Recent

_ROOM = 1_000_000  # Pictures.
_CHUNK = 1 << 20
_COLUMNS = ("path", "labels", "taken", "width", "height", "bytes", "seconds")


class _Outlet(io.RawIOBase):
    """A file that cannot seek, and hands on what was written to it."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, content: bytes) -> int:  # type: ignore[override]
        self._parts.append(bytes(content))
        return len(content)

    def drained(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def _table(hits: list[Hit]) -> bytes:
    rows = ((hit.path, ";".join(hit.labels), hit.taken, *hit.size, hit.bytes, hit.time) for hit in hits)
    cells = [tuple("" if value is None else str(value) for value in row) for row in rows]
    write_label_table(table := io.StringIO(newline=""), cells, _COLUMNS)
    return table.getvalue().encode("utf-8-sig")  # Excel needs the mark.


def _names_in_archive(paths: list[str]) -> list[str]:
    """Keep the folders below the one that holds all, and number any names that would clash."""
    parts = [Path(path).parts for path in paths]
    levels = zip(*(one[:-1] for one in parts), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    names: dict[str, str] = {}  # By how a system that ignores case sees them.
    for one in parts:
        name = plain = PurePosixPath(printable("/".join(one[shared:])).replace("\\", "_").replace(":", "_"))
        numbers = itertools.count(2)
        while str(name).casefold() in names:
            name = plain.with_stem(f"{plain.stem} ({next(numbers)})")
        names[str(name).casefold()] = str(name)
    return list(names.values())


def _archive(collection: Collection, hits: list[Hit], n_unknown: int) -> Iterator[bytes]:
    """Stream a ZIP file, so that any number of files takes no memory."""
    files, outlet = {hit.path: hit.file_item for hit in hits}, _Outlet()
    left_out = [f"{n_unknown} have left the index"] if n_unknown else []
    with zipfile.ZipFile(outlet, "w") as archive:
        for item, name in zip(files.values(), _names_in_archive(list(files)), strict=True):
            try:
                path = collection.original(item)
                entry = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
                with open(path, "rb") as source, archive.open(entry, "w") as target:
                    while chunk := source.read(_CHUNK):
                        target.write(chunk)
                        yield outlet.drained()
            except (OSError, CbirError) as error:
                left_out.append(printable(str(error)))
        if left_out:
            archive.writestr("LEFT OUT.txt", "\n".join(left_out))
    yield outlet.drained()


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def routes(collection: Collection) -> APIRouter:
    """Make this part of the API."""
    api, selections = APIRouter(), Recent[list[Item]](_ROOM, "that download has expired; start it again")

    @api.post("/downloads", response_model=str)
    def prepare(body: Selection) -> Response:
        """Return a key under which some pictures can be downloaded for a while."""
        return json_response(selections.add(body.items()))

    @api.get("/downloads/{key}/pictures.csv", response_class=Response)
    def table(key: str) -> Response:
        """Return the pictures' paths, labels, dates and sizes."""
        hits = list(filter(None, collection.lookup_many(selections[key])))
        return Response(_table(hits), media_type="text/csv", headers=_attachment("pictures.csv"))

    @api.get("/downloads/{key}/pictures.zip", response_class=Response)
    def files(key: str) -> Response:
        """Return the pictures' files. Any that cannot be had are listed in `LEFT OUT.txt`."""
        found = collection.lookup_many(selections[key])
        content = _archive(collection, list(filter(None, found)), found.count(None))
        return StreamingResponse(content, media_type="application/zip", headers=_attachment("pictures.zip"))

    return api
