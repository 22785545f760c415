"""The options by which any command can be limited to some pictures."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

ANY_LABEL = "--any-label"


def _repeatable(flag: str, metavar: str, text: str) -> Any:
    return Annotated[list[str] | None, typer.Option(flag, metavar=metavar, help=f"{text} Repeatable.")]


def _date(flag: str, text: str) -> Any:
    return Annotated[str | None, typer.Option(flag, metavar="DATE", help=text)]


# One for each field of `cbir.Filters`.
_OPTIONS = {
    "label": _repeatable("--label", "NAME", "Only images with this label."),
    "any_label": _repeatable(
        ANY_LABEL, "[NAME]", "Only images with one of these labels; with no NAME, one --label is enough."
    ),
    "without_label": _repeatable("--without-label", "NAME", "Only images without this label."),
    "folders": _repeatable("--in", "FOLDER", "Only images in this folder."),
    "after": _date("--after", "Only images taken then or later: 2024, 2024-07 or 2024-07-31."),
    "before": _date("--before", "Only images taken then or earlier. With no date taken, the file's counts."),
}


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `filters` by the options that make it."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        from cbir.retrieval.filters import Filters

        given = {name: value for name in _OPTIONS if (value := arguments.pop(name)) is not None}
        if given.get("any_label") == [""]:
            given["any_label"] = True
        command(**arguments, filters=Filters(**given))

    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        if parameter.name == "filters":
            parameters += [
                parameter.replace(name=name, annotation=option, default=None)
                for name, option in _OPTIONS.items()
            ]
        else:
            parameters.append(parameter)
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
