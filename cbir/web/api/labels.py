"""Editing labels."""

from collections import defaultdict
from dataclasses import dataclass

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from cbir.collection import Collection
from cbir.retrieval.query import Target
from cbir.retrieval.results import Hit
from cbir.store.labels import clean_labels
from cbir.web.api.messages import Indexed, ItemInPath, Strict, json_response

_MOST_LABELS = 1000


class LabelsBody(BaseModel):
    """All the labels that a picture should have."""

    labels: list[str] = Field(max_length=_MOST_LABELS)


class Change(Indexed):
    """Labels to add to a picture, and to take off it. Its others stay."""

    add: list[str] = Field([], max_length=_MOST_LABELS)
    remove: list[str] = Field([], max_length=_MOST_LABELS)


class ChangesBody(Strict):
    """Changes that are made together."""

    changes: list[Change]


@dataclass
class Outcome:
    """A picture's labels now, and what a change really did to them, by which it can be undone."""

    labels: list[str]
    added: list[str]
    removed: list[str]


def _outcome(before: list[str], add: list[str], remove: list[str]) -> Outcome:
    after = (set(before) - set(clean_labels(remove))) | set(clean_labels(add))
    return Outcome(sorted(after), sorted(after - set(before)), sorted(set(before) - after))


def routes(collection: Collection) -> APIRouter:
    """Make this part of the API."""
    api = APIRouter()

    @api.put("/images/{id}/labels", response_model=Hit)
    def set_labels(item: ItemInPath, body: LabelsBody) -> Response:
        """Replace all of a picture's labels."""
        collection.set_labels({item: body.labels})
        return json_response(collection.lookup(item))

    @api.post("/labels", response_model=list[Outcome | None])
    def change_labels(body: ChangesBody) -> Response:
        """Add and remove labels. A picture that has left the index is passed over, and gets null."""
        hits = collection.lookup_many([change.item() for change in body.changes])
        files = [hit.file_item if hit else None for hit in hits]  # A video's frames share its labels.
        add: dict[Target, list[str]] = defaultdict(list)
        remove: dict[Target, list[str]] = defaultdict(list)
        for file, change in zip(files, body.changes, strict=True):
            if file:
                add[file] += change.add
                remove[file] += change.remove
        before = collection.change_labels(add, remove)
        return json_response(
            [file and _outcome(before.get(file.id, []), add[file], remove[file]) for file in files]
        )

    return api
