"""The JSON API. It parses, calls `Collection` and renders."""

from pathlib import Path

from fastapi import APIRouter

from cbir.collection import Collection
from cbir.web.api import audit, downloads, duplicates, labels, pictures, search


def routes(collection: Collection, spares_folder: Path | None) -> APIRouter:
    """Make the API of one collection. Files can be moved only if there is a folder for them."""
    api = APIRouter(prefix="/api")
    for part in (pictures, search, labels, downloads, audit):
        api.include_router(part.routes(collection))
    api.include_router(duplicates.routes(collection, spares_folder))
    return api
