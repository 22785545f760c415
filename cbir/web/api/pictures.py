"""Listing and showing the indexed pictures."""

import functools
import os
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse

from cbir.collection import Collection
from cbir.retrieval.browse import MAX_THUMBNAIL_SIDE, Counts
from cbir.retrieval.map import MapNode
from cbir.retrieval.query import Item
from cbir.retrieval.results import Hit
from cbir.store.info import Info
from cbir.text import printable
from cbir.web.api.messages import (
    CONTENT,
    FiltersInQuery,
    Id,
    ItemInPath,
    Limit,
    Offset,
    Selection,
    jpeg_response,
    json_response,
)

SIDES = {"small": 360, "large": 1024, "screen": 2048, "full": MAX_THUMBNAIL_SIDE}
_MOST_FOLDERS = 2000


def routes(collection: Collection) -> APIRouter:
    """Make this part of the API."""
    api = APIRouter()

    @api.get("/info", response_model=Info)
    def info() -> Response:
        """Summarise the index."""
        return json_response(collection.info())

    @functools.lru_cache(1)
    def largest_folders(revision: str) -> dict[str, int]:
        return dict(sorted(sorted(collection.folders().items(), key=lambda pair: -pair[1])[:_MOST_FOLDERS]))

    @api.get("/folders", response_model=dict[str, int])
    def folders() -> Response:
        """Count the pictures in the largest folders."""
        return json_response(largest_folders(collection.info().revision))

    @api.get("/counts", response_model=Counts)
    def counts(filters: FiltersInQuery, unlabelled: bool = False) -> Response:
        """Count the pictures that pass some filters, and their labels."""
        return json_response(collection.count(unlabelled=unlabelled, filters=filters))

    @api.get("/images", response_model=list[Hit])
    def images(
        filters: FiltersInQuery,
        offset: Offset = 0,
        limit: Limit = 60,
        unlabelled: bool = False,
        order: Literal["shuffled", "newest"] = "shuffled",
        past_id: int | None = None,
        past_time: Annotated[float | None, Query(allow_inf_nan=False)] = None,
        past_content: Annotated[str | None, Query(pattern=CONTENT)] = None,
    ) -> Response:
        """List pictures, from the start or from after the one that `past_id` names."""
        past = None if past_id is None else Item(past_id, past_time, past_content)
        return json_response(
            collection.browse(
                offset=offset, limit=limit, unlabelled=unlabelled, filters=filters, order=order, past=past
            )
        )

    @api.post("/lookup", response_model=list[Hit | None])
    def lookup(body: Selection) -> Response:
        """Describe some pictures, with null for each that has left the index."""
        return json_response(collection.lookup_many(body.items()))

    @api.get("/images/{id}", response_model=Hit)
    def image(item: ItemInPath) -> Response:
        """Describe a picture."""
        return json_response(collection.lookup(item))

    @api.get("/images/{id}/thumbnail", response_class=Response)
    def thumbnail(
        request: Request, item: ItemInPath, size: Literal["small", "large", "screen", "full"] = "small"
    ) -> Response:
        """Return a picture as a JPEG."""
        return jpeg_response(collection.thumbnail(item, SIDES[size]), request, bool(item.content))

    @api.get("/images/{id}/original", response_class=Response)
    def original(item: ItemInPath) -> Response:
        """Return a picture's file, to be saved."""
        path = collection.original(item)
        return FileResponse(
            path, media_type="application/octet-stream", filename=printable(os.path.basename(path))
        )

    @api.get("/map/{id}", response_model=MapNode)
    def map_node(id: Id, offset: Offset = 0, limit: Limit = 60, version: str | None = None) -> Response:
        """Return a node of the tree that groups the collection by looks; 0 is the root."""
        return json_response(collection.map(id, offset=offset, limit=limit, version=version))

    return api
