"""The JSON API. It parses, calls `Collection` and renders."""

import dataclasses
import zlib
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, create_model
from starlette.concurrency import run_in_threadpool

from cbir.collection import Collection
from cbir.errors import UsageError
from cbir.images.load import load
from cbir.images.sheet import preview
from cbir.retrieval.filters import Filters
from cbir.retrieval.map import MapNode
from cbir.retrieval.query import Item
from cbir.retrieval.results import Hit
from cbir.store.info import Info
from cbir.text import to_json
from cbir.web.state import DuplicateSearch, Uploads

_SIDES = {"small": 360, "large": 1024}
_MOST_HITS = 1000

Id = Annotated[int, Path(ge=0, lt=2**62)]
Time = Annotated[float | None, Query(ge=0, allow_inf_nan=False, description="Seconds into a video.")]
Offset = Annotated[int, Query(ge=0)]
Limit = Annotated[int, Query(ge=1, le=_MOST_HITS)]


class Picture(BaseModel):
    """An indexed picture by its `id`, and `time` in a video; or an `upload` by its key."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    id: int | None = Field(None, ge=0, lt=2**62)
    time: float | None = None
    upload: str | None = None


# Each field of `Filters` is a field of a request.
_FILTER_FIELDS: dict[str, Any] = {
    field.name: (field.type, field.default) for field in dataclasses.fields(Filters)
}
FilterFields: Any = create_model("FilterFields", **_FILTER_FIELDS)


class SearchBody(Picture, FilterFields):
    """A search. With no picture, it goes by the text, the liked pictures or the filters."""

    k: int = Field(60, ge=1, le=_MOST_HITS)
    box: tuple[int, int, int, int] | None = None
    text: str | None = None
    like: list[Picture] = Field([], max_length=_MOST_HITS)
    unlike: list[Picture] = Field([], max_length=_MOST_HITS)
    suggest: bool = False
    verified: bool = False
    features: list[str] | None = None


class LabelsBody(BaseModel):
    """All the labels that a picture should have."""

    labels: list[str] = Field(max_length=1000)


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


def json_response(content: Any, status: int = 200) -> Response:
    """Render as ASCII, which also carries file names that are not Unicode."""
    return Response(to_json(content), status, media_type="application/json")


def _jpeg(content: bytes, request: Request) -> Response:
    headers = {"ETag": f'"{zlib.crc32(content):x}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type="image/jpeg")


def routes(collection: Collection) -> APIRouter:
    """Make the API of one collection."""
    api, uploads = APIRouter(prefix="/api"), Uploads()
    searches: dict[str, DuplicateSearch] = {}

    def source(picture: Picture) -> Item | bytes:
        if picture.id is not None and picture.upload is None:
            return Item(picture.id, picture.time)
        if picture.upload is None or picture.id is not None:
            raise UsageError("name a picture by either its id or an upload's key")
        return uploads[picture.upload]

    @api.get("/info", response_model=Info)
    def info() -> Response:
        """Summarise the index."""
        return json_response(collection.info())

    @api.get("/images", response_model=list[Hit])
    def images(offset: Offset = 0, limit: Limit = 60, unlabelled: bool = False) -> Response:
        """List pictures, in an order that is shuffled but stays put."""
        return json_response(collection.browse(offset=offset, limit=limit, unlabelled=unlabelled))

    @api.get("/images/{id}", response_model=Hit)
    def image(id: Id, time: Time = None) -> Response:
        """Describe a picture."""
        return json_response(collection.lookup(Item(id, time)))

    @api.get("/images/{id}/thumbnail", response_class=Response)
    def thumbnail(
        request: Request, id: Id, time: Time = None, size: Literal["small", "large"] = "small"
    ) -> Response:
        """Return a picture as a JPEG."""
        return _jpeg(collection.thumbnail(Item(id, time), _SIDES[size]), request)

    @api.put("/images/{id}/labels", response_model=Hit)
    def set_labels(id: Id, body: LabelsBody) -> Response:
        """Save the user's labels for a picture."""
        collection.set_labels({Item(id): body.labels})
        return json_response(collection.lookup(Item(id)))

    @api.post("/uploads", response_model=Upload)
    async def upload(request: Request) -> Response:
        """Take a picture's bytes as the body. It is kept in memory for a while, and not indexed."""
        content = await request.body()
        picture = await run_in_threadpool(load, content)
        return json_response(Upload(uploads.add(content), picture.size))

    @api.get("/uploads/{key}", response_class=Response)
    def uploaded(request: Request, key: str) -> Response:
        """Return an uploaded picture as a JPEG."""
        return _jpeg(preview(load(uploads[key], _SIDES["large"] ** 2), _SIDES["large"]), request)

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
        return json_response(
            [
                Suggestion(
                    tag.label,
                    tag.probability,
                    tag.label in likely,
                    list(map(collection.lookup, tag.neighbours)),
                )
                for tag in collection.tag(source(body), top=max(top, len(likely)))
            ]
        )

    @api.get("/map/{node}", response_model=MapNode)
    def map_node(node: Id, offset: Offset = 0, limit: Limit = 60) -> Response:
        """Return a node of the tree that groups the collection by looks; 0 is the root."""
        return json_response(collection.map(node, offset=offset, limit=limit))

    @api.get("/duplicates", response_model=DuplicateSearch)
    def duplicates() -> Response:
        """Start or follow the search for duplicates. `groups` is null until it has finished."""
        fresh = DuplicateSearch(collection.info().revision)
        current = searches.setdefault("latest", fresh)
        is_stale = current.groups is not None and current.revision != fresh.revision
        if current is fresh or is_stale:
            searches["latest"] = current = fresh
            fresh.start(collection)
        elif current.error:  # It is reported once, and tried again at the next call.
            searches.pop("latest", None)
        return json_response(current)

    return api
