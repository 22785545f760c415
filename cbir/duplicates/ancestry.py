"""Which of two copies to keep: the one that the other could have been made from."""

import enum

from cbir.duplicates.derivation import Fit, derive
from cbir.images.original import Original

_EXACT_DIFFERENCE = 0.1  # Grey levels.
_STRICT_EXCESS = 0.15  # A source that really was the source leaves less.
_CLEARLY_LESS = 2.5, 0.02  # A factor and a margin.
_UNKNOWN_CODEC_EXCESS = 0.02  # Its steps were fitted to the difference, so a smaller excess shows nothing.
# Rounding moves a coefficient by a quarter of a step on average. A source that lies much nearer the
# rounded values than that has them from the target.
_USUAL_OFFSET, _INHERITED_OFFSET, _OFFSET_MARGIN = 0.28, 0.17, 0.025


class Verdict(enum.Enum):
    """Which of two files shows all that the other does, as well or better."""

    FIRST = enum.auto()
    SECOND = enum.auto()
    EITHER = enum.auto()
    NEITHER = enum.auto()


def _excess(fit: Fit, target: Original) -> float:
    return max(fit.excess, _UNKNOWN_CODEC_EXCESS) if target.encoding.is_opaque else fit.excess


def _is_inherited(fit: Fit) -> bool:
    return fit.offset is not None and fit.offset < _INHERITED_OFFSET


def _either_way(first: Original, second: Original, forward: Fit, backward: Fit) -> Verdict:
    """Judge two files that each explain the other."""
    is_alike = first.area == second.area and first.encoding == second.encoding
    exact = [fit.difference < _EXACT_DIFFERENCE for fit in (forward, backward)]
    if is_alike or all(exact):
        if first.encoding.lossy != second.encoding.lossy:  # The lossless one only repeats the other's losses.
            return Verdict.FIRST if first.encoding.lossy else Verdict.SECOND
        if first.area != second.area:  # One has its pixels doubled.
            return Verdict.FIRST if first.area < second.area else Verdict.SECOND
    elif any(exact):
        return Verdict.FIRST if exact[0] else Verdict.SECOND
    factor, margin = _CLEARLY_LESS
    one, other = _excess(forward, second), _excess(backward, first)
    if max(one, other) > factor * min(one, other) + margin:
        return Verdict.FIRST if one < other else Verdict.SECOND
    one, other = (_USUAL_OFFSET if fit.offset is None else fit.offset for fit in (forward, backward))
    if abs(one - other) > _OFFSET_MARGIN and min(one, other) < _USUAL_OFFSET - _OFFSET_MARGIN:
        return Verdict.FIRST if one > other else Verdict.SECOND
    return Verdict.EITHER if is_alike or all(exact) else Verdict.NEITHER


def _is_guesswork(verdict: Verdict, first: Original, second: Original) -> bool:
    """A fine JPEG made from a WebP explains it as well as its true source would, so that proves nothing."""
    winner, loser = (first, second) if verdict is Verdict.FIRST else (second, first)
    is_decided = verdict in (Verdict.FIRST, Verdict.SECOND)
    return (
        is_decided and loser.encoding.is_opaque and bool(winner.encoding.tables) and winner.area >= loser.area
    )


def _looks_better(first: Original, second: Original) -> bool:
    if first.area != second.area or first.encoding.is_opaque:
        return first.area > second.area
    return first.encoding.coarseness < second.encoding.coarseness


def _is_surely_from(source: Original, target: Original, fit: Fit) -> bool:
    """Judge a derivation that holds one way only, as one also may from a sharpened copy."""
    if source.area != target.area and _is_inherited(fit):
        return False
    if not _looks_better(target, source):
        return True
    # An enlargement or a finer encoding must add nothing at all.
    return fit.excess < _STRICT_EXCESS and not target.encoding.is_opaque


def compare(first: Original, second: Original) -> Verdict:
    """Compare two files at full resolution. In any doubt, neither is enough."""
    forward, backward = derive(first, second), derive(second, first)
    if forward.holds and backward.holds:
        verdict = _either_way(first, second, forward, backward)
        return Verdict.NEITHER if _is_guesswork(verdict, first, second) else verdict
    if forward.holds and _is_surely_from(first, second, forward):
        return Verdict.FIRST
    if backward.holds and _is_surely_from(second, first, backward):
        return Verdict.SECOND
    return Verdict.NEITHER
