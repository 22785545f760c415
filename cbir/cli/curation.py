"""Commands for a collection as a data set."""

import io
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cbir.cli import sheets
from cbir.cli.console import note, print_count, print_csv, print_json, print_paths, print_table, say, short
from cbir.cli.filters import with_filters
from cbir.cli.options import (
    DEFAULT_INDEX,
    Csv,
    Index,
    Jobs,
    Json,
    Null,
    Paths,
    Sheet,
    UseFeatures,
    at_most_one,
    collection_at,
)
from cbir.errors import UsageError

if TYPE_CHECKING:
    from cbir.curation.results import Finding
    from cbir.retrieval.filters import Filters

_SHOWN = 20  # Findings of each problem, in the table.


def _print_as_csv(rows: Iterable[tuple[str, ...]], columns: tuple[str, ...]) -> None:
    from cbir.labels.files import write_label_table

    write_label_table(table := io.StringIO(newline=""), rows, columns)
    print_csv(table.getvalue())


def _print_findings(findings: list["Finding"]) -> None:
    for problem, group in itertools.groupby(findings, lambda finding: finding.problem):
        found = list(group)
        say(f"{problem}: {len(found):,}", bold=True)
        rows = [
            {
                "score": finding.score,
                "path": short(finding.path),
                "label": finding.label or "",
                "suggested": finding.suggested or "",
                "voted_by": ", ".join(Path(path).name for path in finding.voters[:3]),
            }
            for finding in found[:_SHOWN]
        ]
        print_table(rows)
        if len(found) > _SHOWN:
            say(f"... and {len(found) - _SHOWN:,} more, which --csv lists.")
        say("")


@with_filters
def audit(
    *,
    problems: Annotated[
        list[str] | None,
        typer.Option("--problem", metavar="NAME", help="List only this problem. Repeatable."),
    ] = None,
    summary: Annotated[bool, typer.Option("--summary", help="Print only the counts.")] = False,
    filters: "Filters",
    sheet: Sheet = None,
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
    as_json: Json = False,
    as_csv: Csv = False,
    paths: Paths = False,
    null: Null = False,
) -> None:
    """List wrong and missing labels, outliers, and blurry, dark, bright and blank images. Nothing is changed.

    Example: cbir audit --sheet problems.jpg
    """
    from cbir.curation.results import PROBLEMS

    at_most_one(json=as_json, csv=as_csv, paths=paths or null)
    at_most_one(summary=summary, csv=as_csv, paths=paths or null)
    if unknown := set(problems or ()) - set(PROBLEMS):
        raise UsageError(f"there is no problem {unknown.pop()!r}; choose from {', '.join(PROBLEMS)}")
    sheets.check(sheet)
    report = collection_at(index, jobs).audit(filters=filters)
    findings = [finding for finding in report if finding.problem in (problems or PROBLEMS)]
    if sheet:
        sheets.draw_findings(findings, sheet)
    if as_json:
        for record in [report.summary] if summary else findings:
            print_json(record)
    elif as_csv:
        rows = (
            (
                one.path,
                one.problem,
                str(one.score),
                one.label or "",
                one.suggested or "",
                ";".join(one.voters),
            )
            for one in findings
        )
        _print_as_csv(rows, ("path", "problem", "score", "label", "suggested", "voters"))
    elif paths or null:
        print_paths(dict.fromkeys(finding.path for finding in findings), null)
    elif not summary:
        _print_findings(findings)
    counts = ", ".join(f"{count:,} {name}" for name, count in report.summary.items())
    (note if as_json or as_csv or paths or null else say)(counts)


@with_filters
def sample(
    n: Annotated[int, typer.Argument(min=1, help="How many images.")],
    *,
    filters: "Filters",
    sheet: Sheet = None,
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a label file to fill in.")] = False,
    paths: Paths = False,
    null: Null = False,
) -> None:
    """List the unlabelled images that are the most useful to label next.

    Example: cbir sample 200 --csv > to-label.csv
    """
    at_most_one(json=as_json, csv=as_csv, paths=paths or null)
    sheets.check(sheet)
    hits = collection_at(index, jobs).sample(n, filters=filters)
    if sheet:
        sheets.draw_pictures(hits, sheet)
    if as_json:
        for hit in hits:
            print_json({"path": hit.path, "time": hit.time})
    elif as_csv:
        _print_as_csv(((hit.path, "") for hit in hits), ("path", "new_labels"))
    else:
        print_paths((hit.path for hit in hits), null)
    if len(hits) < n:
        note("That is all: every other image has a label, or is a copy of another.")


@with_filters
def split(
    *,
    test: Annotated[
        float, typer.Option(metavar="SHARE", help="The share to test on, between 0 and 1.")
    ] = 0.2,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Another gives another split.")] = 0,
    filters: "Filters",
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Divide the images into train and test by their labels, with copies, crops and bursts on one side.

    Example: cbir split --test 0.2 --csv > split.csv
    """
    at_most_one(json=as_json, csv=as_csv)
    sides = collection_at(index, jobs).split(test, seed=seed, filters=filters)
    rows = sorted((path, side) for side, paths in sides._asdict().items() for path in paths)
    if as_json:
        for path, side in rows:
            print_json({"path": path, "split": side})
    elif as_csv:
        _print_as_csv(rows, ("path", "split"))
    else:
        print_table([{"split": side, "path": short(path)} for path, side in rows])
    note(f"{len(sides.train):,} train, {len(sides.test):,} test")


@with_filters
def export(
    file: Annotated[Path, typer.Argument(help="Ends in .npz for NumPy, or in .csv or .jsonl for pandas.")],
    *,
    k: Annotated[
        int, typer.Option("-k", min=1, max=1000, metavar="N", help="Neighbours for each image.")
    ] = 10,
    features: UseFeatures = None,
    filters: "Filters",
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Write the images' paths, labels, vectors and nearest neighbours to a file.

    Example: cbir export vectors.npz
    """
    count = collection_at(index, jobs).export(file, k=k, features=features, filters=filters)
    print_count("exported", count, as_json)
