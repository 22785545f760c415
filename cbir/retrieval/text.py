"""Searching by words, alone or together with examples."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cbir.errors import UsageError
from cbir.retrieval.fusion import standard_scores
from cbir.retrieval.query import Query
from cbir.retrieval.rank import Ranker, Ranking
from cbir.store.columns import Column, with_text
from etree.jit import Array

_POOL = 500  # From each side. What suits both is seldom among the very first of either.
_TEXT_SHARE = 0.5


def text_column(columns: Sequence[Column]) -> Column:
    """Return the column that understands words, or say how to get one."""
    if column := with_text(columns):
        return column
    raise UsageError("this needs a feature that embeds text; add one with `cbir index --features text`")


class Description:
    """A text, as a query on the column that understands it."""

    def __init__(self, text: str, ranker: Ranker) -> None:
        if not text.strip():
            raise UsageError("the text is empty")
        column = text_column(ranker.columns)
        self.query = Query({column.name: column.encode_texts([text])[0]})
        self.ranker, self._part = replace(ranker, columns=[column], graph=None), ranker.columns.index(column)

    def rank_with(self, by_examples: Callable[[int, Array], Ranking], k: int, allow: Array) -> Ranking:
        """Rank by the text and by `by_examples(k, allow)`, which have an equal say."""
        depth = max(k, _POOL)
        rows = np.union1d(
            self.ranker.rank([self.query], depth, allow)[0].rows, by_examples(depth, allow).rows
        )
        ranking = by_examples(len(rows), self.ranker.snapshot.mask(rows)).by_row()
        if not len(ranking.rows):
            return ranking
        # Another view of an example scores many times what a mere lookalike does, and would drown the text.
        looks = (1 - _TEXT_SHARE) * standard_scores(np.arcsinh(ranking.fused))
        words = _TEXT_SHARE * standard_scores(self.ranker.score([self.query], ranking.rows)[0].fused)
        parts = ranking.shares * looks.clip(min=0)[:, None]
        parts[:, self._part] += words.clip(min=0)
        return ranking._replace(fused=looks + words, parts=parts).best(k)
