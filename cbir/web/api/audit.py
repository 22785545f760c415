"""The audit's findings."""

from dataclasses import dataclass
from typing import NamedTuple

from fastapi import APIRouter, Response

from cbir.collection import Collection
from cbir.curation.results import Finding
from cbir.retrieval.filters import Filters
from cbir.retrieval.query import Item
from cbir.retrieval.results import Hit
from cbir.web.api.messages import FiltersInQuery, Limit, Offset, json_response
from cbir.web.jobs import Jobs, Status


@dataclass
class Problem:
    """A finding, with its picture as it is now; null if that has left the index."""

    problem: str
    score: float
    label: str | None
    suggested: str | None
    image: Hit | None


@dataclass
class AuditAnswer(Status):
    """`findings` and `summary` are null until the audit has finished."""

    summary: dict[str, int] | None = None
    findings: list[Problem] | None = None


class _Audited(NamedTuple):
    summary: dict[str, int]
    findings: list[tuple[Finding, Item]]


def _audit(collection: Collection, filters: Filters) -> _Audited:
    audit = collection.audit(filters=filters)
    hits = zip(audit, collection.lookup_many([finding.item for finding in audit]), strict=True)
    return _Audited(audit.summary, [(one, Item(hit.id, hit.time, hit.content)) for one, hit in hits if hit])


def routes(collection: Collection) -> APIRouter:
    """Make this part of the API."""
    api, jobs = APIRouter(), Jobs(collection, _audit)

    @api.get("/audit", response_model=AuditAnswer)
    def audit(
        filters: FiltersInQuery, problem: str | None = None, offset: Offset = 0, limit: Limit = 60
    ) -> Response:
        """Start or follow an audit, and list the findings of one problem or of all, the worst first."""
        job = jobs.follow(filters, lambda result: False)
        answer = AuditAnswer(**vars(job.status))
        if job.result:
            page = [pair for pair in job.result.findings if problem in (None, pair[0].problem)][offset:][
                :limit
            ]
            hits = collection.lookup_many([item for _, item in page])
            answer.summary = job.result.summary
            answer.findings = [
                Problem(one.problem, one.score, one.label, one.suggested, hit)
                for (one, _), hit in zip(page, hits, strict=True)
            ]
        return json_response(answer)

    @api.delete("/audit", response_model=None)
    def forget() -> Response:
        """Forget the audit, so that the next request runs it again."""
        jobs.latest = None
        return json_response(None)

    return api
