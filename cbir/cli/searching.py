"""Commands that look for pictures."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cbir.cli import sheets
from cbir.cli.console import note, print_json, print_paths, print_table, say, short
from cbir.cli.filters import with_filters
from cbir.cli.options import (
    DEFAULT_INDEX,
    Index,
    Jobs,
    Json,
    Null,
    Paths,
    Scheduler,
    Sheet,
    UseFeatures,
    at_most_one,
    collection_at,
)
from cbir.errors import CbirError, UsageError

if TYPE_CHECKING:
    from cbir.retrieval.filters import Filters
    from cbir.retrieval.results import Hit


def _parse_box(text: str) -> tuple[int, int, int, int]:
    try:
        x, y, width, height = map(int, text.split(","))
    except ValueError as error:
        raise UsageError(f"--box takes four whole numbers X,Y,W,H, not {text!r}") from error
    return x, y, width, height


def _clock(seconds: float | None) -> str:
    return "" if seconds is None else f"{int(seconds // 60)}:{seconds % 60:04.1f}"


def print_hits(query: str | None, hits: list["Hit"]) -> None:
    """Print one query's hits as a table."""
    if query:
        say(f"{short(query)}:")
    if not hits:
        say("No hits.")
    print_table(
        [
            {
                "score": hit.score,
                "path": short(hit.path),
                "time": _clock(hit.time),
                "match": ",".join(map(str, hit.match.box)) if hit.match else "",
                "labels": "; ".join(hit.labels),
            }
            for hit in hits
        ]
    )


@with_filters
def query(
    images: Annotated[
        list[str] | None,
        typer.Argument(metavar="[IMAGE]...", help="Each image, or each in a folder, is its own query."),
    ] = None,
    *,
    k: Annotated[int, typer.Option("-k", min=1, metavar="N", help="Hits for each query.")] = 10,
    box: Annotated[
        str | None, typer.Option(metavar="X,Y,W,H", help="Look for this region of the image, in its pixels.")
    ] = None,
    like: Annotated[
        list[str] | None, typer.Option(metavar="IMAGE", help="Steer towards this image. Repeatable.")
    ] = None,
    unlike: Annotated[
        list[str] | None, typer.Option(metavar="IMAGE", help="Steer away from this image. Repeatable.")
    ] = None,
    filters: "Filters",
    suggest: Annotated[
        bool, typer.Option("--suggest", help="With --label: images that should probably have it too.")
    ] = False,
    text: Annotated[
        str | None,
        typer.Option(metavar="WORDS", help="A description, alone or with images; needs the text feature."),
    ] = None,
    features: UseFeatures = None,
    ranking: Annotated[
        str, typer.Option(metavar="NAME", help="How visual words are compared: signatures or tfidf.")
    ] = "signatures",
    exact: Annotated[
        bool, typer.Option("--exact", help="Score every image, not only the tree's candidates.")
    ] = False,
    verified: Annotated[
        bool, typer.Option("--verified", help="Only hits whose keypoints line up. There may be none.")
    ] = False,
    include_self: Annotated[
        bool, typer.Option("--include-self", help="Keep an indexed image among its own hits.")
    ] = False,
    sheet: Sheet = None,
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
    paths: Paths = False,
    null: Null = False,
) -> None:
    """Find similar images, by example or text. With filters alone, the most typical come first.

    Example: cbir query cat.jpg -k 5 --sheet similar.jpg
    """
    from cbir.images.walk import images_in

    at_most_one(json=as_json, paths=paths or null)
    sheets.check(sheet)
    collection, queries = collection_at(index, jobs, scheduler), images_in(images or ())
    region = None if box is None else _parse_box(box)
    method: Callable[..., Any] = collection.search_many if queries else collection.search
    search = functools.partial(
        method,
        k=k,
        box=region,
        like=images_in(like or ()),
        unlike=images_in(unlike or ()),
        filters=filters,
        text=text,
        suggest=suggest,
        features=features,
        ranking=ranking,
        exact=exact,
        include_self=include_self,
        verified=verified,
    )
    answers = search(queries) if queries else [search(None)]
    names: list[str | None] = [*queries] or [None]
    drawn, failed = [], False
    for name, hits in zip(names, answers, strict=True):
        if isinstance(hits, CbirError):
            if len(names) == 1:
                raise hits
            note(f"Error: {hits}")
            failed = True
            continue
        if as_json:
            print_json({"query": name or text or ";".join(filters.label) or None, "hits": hits})
        elif paths or null:
            print_paths((hit.path for hit in hits), null)
        else:
            print_hits(name if len(names) > 1 else None, hits)
        if sheet:
            drawn.append((name, hits))
    if sheet:
        sheets.draw_hits(drawn, region, sheet)
    if failed:
        raise typer.Exit(1)


def serve(
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but a loopback address needs --token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8000,
    token: Annotated[
        str | None, typer.Option(envvar="CBIR_TOKEN", metavar="SECRET", help="What clients must present.")
    ] = None,
    move_to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Let the page move spare duplicates into this folder.")
    ] = None,
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
) -> None:
    """Search, browse, label and tidy in a web browser.

    Example: cbir serve --port 8080
    """
    from cbir.collection import Collection
    from cbir.web.server import serve

    serve(Collection.open(index, n_jobs=jobs), host, port, token, move_to, note)
