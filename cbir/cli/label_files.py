"""The options that settle how a label file is read."""

from typing import Annotated

import typer

Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="The label file's code page, as cp1251.")]
PathColumn = Annotated[str | None, typer.Option(metavar="NAME", help="Its column of paths.")]
LabelColumns = Annotated[
    list[str] | None,
    typer.Option("--label-column", metavar="NAME", help="Its column of labels, or none. Repeatable."),
]
Separator = Annotated[
    str | None,
    typer.Option("--label-separator", metavar="TEXT", help="What stands between labels in a cell."),
]
