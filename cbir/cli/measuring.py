"""Commands that measure accuracy and speed."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

from cbir.cli.console import print_rows, progress, show_compiling
from cbir.cli.label_files import Encoding, LabelColumns, PathColumn, Separator
from cbir.cli.options import DEFAULT_INDEX, Index, Jobs, Json, UseFeatures, at_most_one, collection_at
from cbir.cli.tagging import METHOD_HELP, THRESHOLD_HELP, Learner, Top
from cbir.errors import UsageError

_DEFAULT_METHODS = "learnt,vote,two-pass,ml-knn"
_FEEDBACK_QUERIES = 200


def evaluate(
    k: Annotated[
        int,
        typer.Option("-k", min=1, metavar="N", help="Retrieval: precision is measured at this many hits."),
    ] = 20,
    queries: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Retrieval: draw at most this many queries.  [default: 1000; "
            "200 with --degrade or --feedback]",
        ),
    ] = None,
    degrade: Annotated[
        bool, typer.Option("--degrade", help="Measure how often spoilt images find their originals.")
    ] = False,
    feedback: Annotated[
        bool, typer.Option("--feedback", help="Simulate a user who marks each page of hits.")
    ] = False,
    tagging: Annotated[
        bool, typer.Option("--tagging", help="Score tagging. Each option below implies it.")
    ] = False,
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The test images and their labels.")
    ] = None,
    encoding: Encoding = None,
    path_column: PathColumn = None,
    label_columns: LabelColumns = None,
    separator: Separator = None,
    folds: Annotated[
        int | None,
        typer.Option(min=2, metavar="N", help="Without --test, cross-validate in N folds.  [default: 5]"),
    ] = None,
    method: Annotated[
        str | None, typer.Option(metavar="A,B", help=f"Any of {METHOD_HELP}  [default: those that vote]")
    ] = None,
    threshold: Annotated[
        str | None, typer.Option(metavar="A,B", help=f"Any of {THRESHOLD_HELP}  [default: all]")
    ] = None,
    top: Top = None,
    learner: Learner = "logistic",
    captions: Annotated[bool, typer.Option("--captions", help="Let a text model read the captions.")] = False,
    per_label: Annotated[
        bool, typer.Option("--per-label", help="Score each label, under the first method and threshold.")
    ] = False,
    features: UseFeatures = None,
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Score retrieval or tagging on the index's own labels.

    Example: cbir evaluate --test test.csv --top 5
    """
    from cbir import LabelFormat
    from cbir.tagging.options import THRESHOLDS, TagOptions

    tagging = any((tagging, test, folds, method, threshold, top, captions, per_label))
    at_most_one(degrade=degrade, feedback=feedback, tagging=tagging)
    at_most_one(test=test, folds=folds)
    collection = collection_at(index, jobs)
    if tagging:
        rules = threshold.split(",") if threshold else THRESHOLDS[:1] if top else THRESHOLDS
        settings = [
            TagOptions(name.strip(), rule.strip(), top, learner, features)
            for name in dict.fromkeys((method or _DEFAULT_METHODS).split(","))
            for rule in dict.fromkeys(rules)
        ]
        rows = collection.evaluate_tagging(
            settings,
            test=test,
            label_format=LabelFormat(
                encoding=encoding,
                path_column=path_column,
                label_columns=label_columns or (),
                separator=separator,
            ),
            folds=folds or 5,
            captions=captions,
            per_label=per_label,
        )
    else:
        measure = "robustness" if degrade else "feedback" if feedback else "accuracy"
        n_queries = queries or (_FEEDBACK_QUERIES if degrade or feedback else 1000)
        rows = collection.evaluate_retrieval(measure, k=k, n_queries=n_queries, features=features)
    print_rows(rows, as_json)


def bench(
    file: Annotated[
        Path | None,
        typer.Argument(help="An ann-benchmarks, .npy, .fvecs or .bvecs file; by default, the index."),
    ] = None,
    k: Annotated[int, typer.Option("-k", min=1, metavar="N", help="Neighbours for each query.")] = 10,
    queries: Annotated[int, typer.Option(min=1, metavar="N", help="Time at most this many queries.")] = 1000,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="For a FILE: euclidean, cosine or hellinger.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw recall against speed (.png or .jpg).")
    ] = None,
    features: UseFeatures = None,
    index: Index = DEFAULT_INDEX,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Compare the tree with flat kNN: recall, speed, build time and size.

    Example: cbir bench vectors.npy --plot curve.png
    """
    from cbir.evaluation.plot import plot_curves
    from cbir.evaluation.speed import bench_file
    from cbir.images.sheet import check_target, save_drawing
    from cbir.work import jobs_count

    if plot:
        check_target(plot)
    if features if file else metric:
        raise UsageError("--metric is for a vector file, and --features for an index")
    if file:
        show_compiling()
        rows = bench_file(file, metric, k, queries, jobs_count(jobs), progress)
    else:
        rows = collection_at(index, jobs).bench(k=k, n_queries=queries, features=features)
    print_rows(rows, as_json)
    if plot:
        panels: dict[str, Any] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            panels[row["data"]][row["index"].partition(",")[0]].append(
                (row["recall"], row["queries_per_second"])
            )
        save_drawing(plot_curves(panels), plot)
