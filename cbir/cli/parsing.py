"""What the command line needs beyond Typer's own parsing."""

import glob
import os
import sys
from typing import Any

from typer.core import TyperArgument, TyperCommand

from cbir.cli.filters import ANY_LABEL

_SHELL_LEAVES_WILDCARDS = sys.platform == "win32"


def _expanded(pattern: str) -> list[str]:
    """Brackets are ordinary characters in Windows' names."""
    return sorted(glob.glob(os.path.expanduser(pattern).replace("[", "[[]"))) or [pattern]


class Command(TyperCommand):
    """Lets --any-label go without a value, and expands wildcards in paths where the shell does not."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse one command's words."""
        following = [*args[1:], "-"]
        is_bare = (
            word == ANY_LABEL and after.startswith("-") for word, after in zip(args, following, strict=False)
        )
        words = [f"{word}=" if bare else word for word, bare in zip(args, is_bare, strict=True)]
        rest = super().parse_args(ctx, words)
        for parameter in self.params if _SHELL_LEAVES_WILDCARDS else ():
            if isinstance(parameter, TyperArgument) and parameter.nargs == -1:
                patterns = ctx.params.get(parameter.name) or ()
                ctx.params[parameter.name] = tuple(path for one in patterns for path in _expanded(str(one)))
        return rest
