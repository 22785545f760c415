"""Reviewing duplicates, and moving spares aside."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import Field

from cbir.collection import Collection
from cbir.duplicates.moving import MoveReport
from cbir.duplicates.results import Duplicates
from cbir.errors import UsageError
from cbir.retrieval.filters import Filters
from cbir.retrieval.results import Hit
from cbir.web.api.messages import FiltersInQuery, Indexed, Offset, Selection, Strict, json_response
from cbir.web.jobs import Jobs, Status
from cbir.web.review import Review


@dataclass
class Group:
    """Duplicates with their details."""

    kind: str
    images: list[Hit]  # The keeper first.
    spare: list[str]
    reason: str
    keep: str  # Empty if that file has changed or gone.
    notes: dict[str, str]  # How each path differs from the keeper.


@dataclass
class DuplicatesAnswer(Status):
    """`groups` is null until the search has finished."""

    groups: list[Group] | None = None
    n_groups: int = 0
    n_spares: int = 0
    spare_bytes: int = 0
    n_away: int = 0  # Files that had changed or gone, and so were not compared.
    can_move: bool = False


@dataclass
class Moved(MoveReport):
    """What became of the files. `batch` is the name of their new folder, by which they can be put back."""

    batch: str = ""


class BatchBody(Strict):
    """An earlier move."""

    batch: str = Field(pattern=r"^\d[\d -]+$")


def _described(collection: Collection, review: Review, group: Duplicates) -> Group:
    images = list(filter(None, collection.lookup_many([review.items[path] for path in group.paths])))
    notes = {member.path: member.note for member in group.files}
    return Group(group.kind, images, group.spare, group.reason, group.keep, notes)


def routes(collection: Collection, spares_folder: Path | None) -> APIRouter:
    """Make this part of the API."""
    api, jobs = APIRouter(prefix="/duplicates"), Jobs(collection, Review.begin)
    keepers: dict[str, int] = {}  # The user's choices by their turn. They outlast any one search.

    def finished(filters: Filters) -> Review:
        if not (job := jobs.latest) or not job.result or job.filters != filters:
            raise UsageError("another search for duplicates has been made since; load the page again")
        return job.result

    @contextlib.contextmanager
    def keeping_the_result() -> Iterator[None]:
        """A move changes the revision, but calls for no new search unless one was due already."""
        job, before = jobs.latest, collection.info().revision
        yield
        if job and job.status.revision == before:
            job.status.revision = collection.info().revision

    def batch_folder(batch: str) -> Path:
        if spares_folder is None:
            raise HTTPException(403, "to move files, start the server with --move-to FOLDER")
        return spares_folder / batch

    @api.get("", response_model=DuplicatesAnswer)
    def duplicates(
        filters: FiltersInQuery, offset: Offset = 0, limit: Annotated[int | None, Query(ge=1)] = None
    ) -> Response:
        """Start or follow the search for duplicates, and list its groups as they are now."""
        job = jobs.follow(filters, Review.is_stale)
        answer = DuplicatesAnswer(**vars(job.status), can_move=spares_folder is not None)
        if review := job.result:
            groups = review.groups(keepers)
            sizes = [file.bytes for group in groups for file in group.files if file.path in group.spare]
            answer.groups = [_described(collection, review, group) for group in groups[offset:][:limit]]
            answer.n_groups, answer.n_away = len(groups), review.n_away
            answer.n_spares, answer.spare_bytes = len(sizes), sum(sizes)
        return json_response(answer)

    @api.delete("", response_model=None)
    def forget() -> Response:
        """Forget the search, so that the next request runs it again."""
        jobs.latest = None
        return json_response(None)

    @api.get("/spares", response_model=list[Hit])
    def spares(filters: FiltersInQuery) -> Response:
        """List all the spares of the latest search."""
        review = finished(filters)
        items = [review.items[path] for group in review.groups(keepers) for path in group.spare]
        return json_response(list(filter(None, collection.lookup_many(items))))

    @api.post("/keeper", response_model=None)
    def keep(body: Indexed) -> Response:
        """Keep a spare in place of its group's keeper."""
        keepers[collection.lookup(body.item()).path] = max(keepers.values(), default=0) + 1
        return json_response(None)

    @api.post("/move", response_model=Moved)
    def move(body: Selection, filters: FiltersInQuery) -> Response:
        """Move those of some pictures that are spare into a new folder. It needs `--move-to`."""
        folder = batch_folder(batch := datetime.now().strftime("%Y-%m-%d %H-%M-%S %f"))
        review = finished(filters)
        chosen = {hit.path for hit in collection.lookup_many(body.items()) if hit}
        groups = [
            dataclasses.replace(group, spare=[path for path in group.spare if path in chosen])
            for group in review.groups(keepers)
        ]
        with keeping_the_result():
            report = collection.move_spares(groups, folder)
        report.left |= dict.fromkeys(chosen - {*report.moved, *report.left}, "it is not spare")
        return json_response(Moved(**vars(report), batch=batch))

    @api.post("/restore", response_model=MoveReport)
    def restore(body: BatchBody) -> Response:
        """Put back the files of one move."""
        with keeping_the_result():
            report = collection.restore_spares(batch_folder(body.batch))
        if (job := jobs.latest) and job.result and not job.result.items.keys() >= set(report.moved):
            jobs.latest = None  # That search was made without these files.
        return json_response(report)

    return api
