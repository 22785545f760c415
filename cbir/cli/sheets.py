"""Results as contact sheets. Drawing is imported only when one is asked for."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cbir.curation.results import Finding
    from cbir.duplicates.results import Duplicates
    from cbir.images.load import Box
    from cbir.retrieval.results import Hit

_FINDINGS = 33  # Of each problem: three full lines.


def check(path: Path | None) -> None:
    """Refuse a sheet's name before the work begins."""
    if path:
        from cbir.images.sheet import check_target

        check_target(path)


def draw_hits(results: Sequence[tuple[str | None, list["Hit"]]], box: "Box | None", path: Path) -> None:
    """Draw a row for each query: the query, then its hits with the matched regions."""
    from cbir.images.sheet import Tile, box_outline, draw_sheet, save_drawing

    rows = []
    for query, hits in results:
        row = (
            [Tile(query, f"query: {os.path.basename(query)}", None, box and box_outline(box))]
            if query
            else []
        )
        for hit in hits:
            caption = f"{hit.score:.2f}  {os.path.basename(hit.path)}"
            row.append(Tile(hit.path, caption, hit.time, hit.match.corners if hit.match else None))
        rows.append(row)
    save_drawing(draw_sheet(rows), path)


def draw_groups(groups: Sequence["Duplicates"], path: Path) -> None:
    """Draw a row for each group."""
    from cbir.images.sheet import Tile, draw_sheet, save_drawing

    def tile(group: "Duplicates", file: str) -> Tile:
        role = "keep" if file == group.keep else "spare" if file in group.spare else group.kind
        return Tile(file, f"{role}: {os.path.basename(file)}")

    save_drawing(draw_sheet([[tile(group, file) for file in group.paths] for group in groups]), path)


def draw_pictures(hits: Sequence["Hit"], path: Path) -> None:
    """Draw pictures with their names."""
    from cbir.images.sheet import Tile, draw_sheet, save_drawing

    save_drawing(draw_sheet([[Tile(hit.path, os.path.basename(hit.path), hit.time) for hit in hits]]), path)


def draw_findings(findings: Sequence["Finding"], path: Path) -> None:
    """Draw the worst findings of each problem."""
    from cbir.images.sheet import Tile, draw_sheet, save_drawing

    def tile(finding: "Finding") -> Tile:
        verdict = f"{finding.label or '+'} > {finding.suggested}" if finding.suggested else finding.problem
        return Tile(finding.path, f"{verdict}: {os.path.basename(finding.path)}", finding.time)

    groups = (group for _, group in itertools.groupby(findings, lambda finding: finding.problem))
    save_drawing(draw_sheet([list(map(tile, itertools.islice(group, _FINDINGS))) for group in groups]), path)
