"""Searching by, and suggesting labels for, indexed and uploaded pictures."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, create_model
from starlette.concurrency import run_in_threadpool

from cbir.collection import Collection
from cbir.errors import UsageError
from cbir.images.load import load
from cbir.images.sheet import preview
from cbir.retrieval.filters import Filters
from cbir.retrieval.query import Item
from cbir.retrieval.results import Hit
from cbir.web.api.messages import CONTENT, MOST_HITS, Strict, jpeg_response, json_response
from cbir.web.api.pictures import SIDES
from cbir.web.recent import Recent

_UPLOAD_ROOM = 256 << 20


class Picture(Strict):
    """An indexed picture by its `id` and `content`, and `time` in a video; or an `upload` by its key."""

    id: int | None = Field(None, ge=0, lt=2**62)
    time: float | None = None
    content: str | None = Field(None, pattern=CONTENT)
    upload: str | None = None


# Each field of `Filters` is a field of a request.
_FILTER_FIELDS: dict[str, Any] = {
    field.name: (field.type, field.default) for field in dataclasses.fields(Filters)
}
FilterFields: Any = create_model("FilterFields", **_FILTER_FIELDS)


class SearchBody(Picture, FilterFields):
    """A search. With no picture, it goes by the text, the liked pictures or the filters."""

    k: int = Field(60, ge=1, le=MOST_HITS)
    box: tuple[int, int, int, int] | None = None
    text: str | None = None
    like: list[Picture] = Field([], max_length=MOST_HITS)
    unlike: list[Picture] = Field([], max_length=MOST_HITS)
    suggest: bool = False
    verified: bool = False
    features: list[str] | None = None


@dataclass
class Upload:
    """The key of an uploaded picture, and its width and height."""

    upload: str
    size: tuple[int, int]


@dataclass
class Suggestion:
    """A label, with the pictures that voted for it."""

    label: str
    probability: float
    likely: bool  # Whether the default threshold gives it.
    neighbours: list[Hit]


def routes(collection: Collection) -> APIRouter:
    """Make this part of the API."""
    api = APIRouter()
    uploads = Recent[bytes](_UPLOAD_ROOM, "that upload is no longer kept; drop the picture again")

    def source(picture: Picture) -> Item | bytes:
        if picture.id is not None and picture.upload is None:
            return Item(picture.id, picture.time, picture.content)
        if picture.upload is None or picture.id is not None:
            raise UsageError("name a picture by either its id or an upload's key")
        return uploads[picture.upload]

    @api.post("/uploads", response_model=Upload)
    async def upload(request: Request) -> Response:
        """Take a picture's bytes as the body. It is kept in memory for a while, and not indexed."""
        content = await request.body()
        picture = await run_in_threadpool(load, content)
        return json_response(Upload(uploads.add(content), picture.size))

    @api.get("/uploads/{key}", response_class=Response)
    def uploaded(request: Request, key: str) -> Response:
        """Return an uploaded picture as a JPEG."""
        side = SIDES["large"]
        return jpeg_response(preview(load(uploads[key], side**2), side), request, is_lasting=False)

    @api.post("/search", response_model=list[Hit])
    def search(body: SearchBody) -> Response:
        """Rank the collection."""
        hits = collection.search(
            None if body.id is None and body.upload is None else source(body),
            body.k,
            box=body.box,
            like=list(map(source, body.like)),
            unlike=list(map(source, body.unlike)),
            filters=Filters(**{name: getattr(body, name) for name in _FILTER_FIELDS}),
            text=body.text,
            suggest=body.suggest,
            verified=body.verified,
            features=body.features,
        )
        return json_response(hits)

    @api.post("/tag", response_model=list[Suggestion])
    def tag(body: Picture, top: Annotated[int, Query(ge=1, le=100)] = 8) -> Response:
        """Suggest labels for a picture. Nothing is saved."""
        likely = {tag.label for tag in collection.tag(source(body))}
        tags = collection.tag(source(body), top=max(top, len(likely)))
        voters = (list(filter(None, collection.lookup_many(tag.neighbours))) for tag in tags)
        return json_response(
            [
                Suggestion(tag.label, tag.probability, tag.label in likely, own)
                for tag, own in zip(tags, voters, strict=True)
            ]
        )

    return api
