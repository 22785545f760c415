"""What requests and answers have in common."""

import zlib
from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from cbir.retrieval.filters import Filters
from cbir.retrieval.query import Item
from cbir.text import to_json

MOST_HITS = 1000
CONTENT = r"^[0-9a-f]{32}$"

Id = Annotated[int, Path(ge=0, lt=2**62)]
Offset = Annotated[int, Query(ge=0)]
Limit = Annotated[int, Query(ge=1, le=MOST_HITS)]
_Texts = Annotated[list[str], Query(default_factory=list)]


class Strict(BaseModel):
    """A body that refuses what it does not know."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Indexed(Strict):
    """An indexed picture. With a hit's `content`, it can never come to mean another."""

    id: int = Field(ge=0, lt=2**62)
    time: float | None = None
    content: str | None = Field(None, pattern=CONTENT)

    def item(self) -> Item:
        """Name it for `Collection`."""
        return Item(self.id, self.time, self.content)


class Selection(Strict):
    """Some indexed pictures."""

    pictures: list[Indexed]

    def items(self) -> list[Item]:
        """Name them for `Collection`."""
        return [picture.item() for picture in self.pictures]


def _item(
    id: Id,
    time: Annotated[
        float | None, Query(ge=0, allow_inf_nan=False, description="Seconds into a video.")
    ] = None,
    content: Annotated[str | None, Query(pattern=CONTENT, description="That of a hit.")] = None,
) -> Item:
    return Item(id, time, content)


def _filters(
    label: _Texts, without_label: _Texts, folders: _Texts, after: str | None = None, before: str | None = None
) -> Filters:
    return Filters(label=label, without_label=without_label, folders=folders, after=after, before=before)


ItemInPath = Annotated[Item, Depends(_item)]
FiltersInQuery = Annotated[Filters, Depends(_filters)]


def json_response(content: Any, status: int = 200) -> Response:
    """Render as ASCII, which also carries file names that are not Unicode."""
    return Response(to_json(content), status, media_type="application/json")


def jpeg_response(content: bytes, request: Request, is_lasting: bool) -> Response:
    """Let the browser keep a picture: unasked, if its address names its content."""
    headers = {"ETag": f'"{zlib.crc32(content):x}"'}
    if is_lasting:
        headers["Cache-Control"] = "private, max-age=604800, immutable"
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type="image/jpeg")
