"""Columns: one feature's codes across all segments, and what can be done with them.

A new kind of code needs a `Block`, a `Finder`, a subclass of `Column`, and a line in `_COLUMN_TYPES`.
Other modules ask a column what it can do, never what it is.
"""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from cbir.errors import StoreError, UsageError
from cbir.features.base import Feature, extract_raws
from cbir.features.keypoints import word_histogram
from cbir.features.neural import Neural, Text
from cbir.features.registry import restore_feature
from cbir.images.load import Picture
from cbir.store.cache import Cache
from cbir.store.dense import VectorBlock, VectorTree, unit_rows
from cbir.store.feature_state import FeatureState
from cbir.store.finders import Finder, Finders
from cbir.store.keypoints import MATCH, Asked, KeypointBlock
from cbir.store.manifest import Manifest
from cbir.store.postings import Postings
from cbir.store.segments import Block, Codec, SegmentFiles, SegmentReader, Segments
from cbir.work import Workers
from etree.jit import Array

SAMPLE_ROWS = 512  # Enough to place the 98th percentile of a query's scores.
_HISTOGRAMS_AT_ONCE = 256  # Each is as long as the vocabulary until it is made sparse.


def absent_class(name: str) -> UsageError:
    """Explain that only the user can supply a feature."""
    return UsageError(
        f"{name!r} is a feature class of your own: open the index from Python with "
        "Collection.open(path, features=[...]), or use other --features"
    )


class Column:
    """A feature in one committed state of an index."""

    block_type: ClassVar[type[Block]]
    finder_type: ClassVar[type[Finder]]
    n_sampled: ClassVar[int] = SAMPLE_ROWS  # How much of the sample its scores are set against.
    is_dense: ClassVar[bool] = False  # Its codes can be averaged and laid out as points.
    has_keypoints: ClassVar[bool] = False  # Its matches can be checked by geometry.

    def __init__(
        self,
        name: str,
        state: FeatureState,
        codec: Codec,
        segments: Segments,
        given: Feature | None,
        cache: Cache | None,
    ) -> None:
        self.name, self.state, self.codec, self._segments = name, state, codec, segments
        self._is_given = given is not None
        self._feature = given or restore_feature(name, state.settings)
        self.weight, self.floor = (given or state).weight, (given or state).floor
        # A feature that takes no part in ranking is seldom searched, so it is simply scanned.
        self.finders = Finders(name, self.finder_type, segments, cache if self.weight else None)

    @property
    def family(self) -> str:
        """What alike features, such as two histograms, have in common."""
        return self.state.extractor or self.name

    @property
    def provenance(self) -> tuple[str, float, float]:
        """What a result that was computed from this column depends on, besides the pictures."""
        return self.state.codes_id, self.weight, self.floor

    @functools.cached_property
    def extractor(self) -> Feature:
        """The feature that makes new codes, checked against the one that made the stored ones."""
        if self._feature is None:
            raise absent_class(self.name)
        # A network's settings say how it was read, which a new version may have mended.
        self.state.check(self._feature, with_settings=self._is_given or isinstance(self._feature, Neural))
        return self._feature

    def covers(self, rows: Array) -> bool:
        """Say whether these rows have codes. Missing files may lack a feature that was added later."""
        return all(self._segments[number].has_codes(self.name) for number, *_ in self._segments.split(rows))

    def codes(self, rows: Array) -> list[Array]:
        """Return the codes of some rows."""
        codes: list[Any] = [None] * len(rows)
        for number, places, local in self._segments.split(np.asarray(rows)):
            for at, code in zip(
                places.tolist(), self._segments[number].block(self.name).codes(local), strict=True
            ):
                codes[at] = code
        return codes

    def encode(self, pictures: Sequence[Picture]) -> Sequence[Array]:
        """Return the codes of new pictures."""
        return self.extractor.encode(extract_raws(self.extractor, pictures), self.codec.model)

    @property
    def embeds_text(self) -> bool:
        """Whether words can be turned into codes. Asking may load a model."""
        return self._feature is not None and self.extractor.embed_text([]) is not None

    def encode_texts(self, texts: Sequence[str]) -> Sequence[Array]:
        """Return the codes of pictures that the texts describe. Only for a column that `embeds_text`."""
        codes = self.extractor.embed_text(texts)
        assert codes is not None
        return codes

    def as_queries(self, codes: Sequence[Array], thorough: bool = True) -> Any:
        """Turn codes into what the column's blocks and finders are asked."""
        raise NotImplementedError

    def _expanded(self, codes: Sequence[Array]) -> Sequence[Array]:
        return self._feature.as_queries(codes, self.codec.model) if self._feature else codes

    def propose(
        self, asked: Any, n_queries: int, k: int, n_passed: int, allow: Array, tfidf: bool = False
    ) -> Array:
        """Return for each query some likely rows: at least k, even if `n_passed` are passed over."""
        count = max(k, self.finder_type.n_proposed) + n_passed
        return self.finders.propose(asked, n_queries, count, allow, tfidf and self.has_keypoints)

    def points(self, codes: Sequence[Array]) -> Any:
        """Return a row of length 1 for each code, as a dense or a sparse matrix."""
        raise NotImplementedError

    def average(self, codes: Sequence[Array]) -> Array:
        """Return the code of an average picture. Only for a dense column."""
        raise NotImplementedError

    @property
    def idf(self) -> Array:
        """The weight of each visual word."""
        raise UsageError(f"{self.name} is not a feature of visual words")

    def histogram(self, code: Array) -> Array:
        """Return a bag of visual words."""
        return word_histogram(code, self.idf)

    def count_empty(self, rows: Array) -> int:
        """Count those of some rows that have no keypoint. Only for a column that has keypoints."""
        return sum(not len(code) for code in self.codes(rows))

    def mirrored(self, codes: Sequence[Array], aspects: Sequence[float]) -> Sequence[Array]:
        """Return the codes of some pictures' mirror images. Only for a column that has keypoints."""
        feature: Any = self._feature
        return feature.mirrored(codes, aspects, self.codec.model)

    def matches(self, asked: Any, askers: Array, rows: Array, cluster: Workers | None = None) -> Array:
        """Match the keypoints of pairs of a query and a row. Only for a column that has keypoints."""
        raise NotImplementedError


class DenseColumn(Column):
    """A vector a picture."""

    block_type, finder_type = VectorBlock, VectorTree
    is_dense = True

    def as_queries(self, codes: Sequence[Array], thorough: bool = True) -> Array:
        """Return rows of length 1."""
        return unit_rows(self._expanded(codes))

    def points(self, codes: Sequence[Array]) -> Array:
        """Return the vectors themselves."""
        return unit_rows(codes)

    def average(self, codes: Sequence[Array]) -> Array:
        """Return the mean direction."""
        return np.asarray(unit_rows(codes).mean(axis=0))


def _match_pairs(segment: SegmentReader, name: str, asked: Asked, askers: Array, rows: Array) -> Array:
    block: Any = segment.block(name)
    return np.asarray(block.matches(asked, askers, rows))


class KeypointColumn(Column):
    """A list of keypoints a picture."""

    block_type, finder_type = KeypointBlock, Postings
    has_keypoints = True
    n_sampled = SAMPLE_ROWS // 4  # Each costs far more, and their spread is mostly below the floor anyway.

    @property
    def idf(self) -> Array:
        """The weight of each visual word."""
        return self.codec.model["idf"]

    def as_queries(self, codes: Sequence[Array], thorough: bool = True) -> Asked:
        """Without nearby words, a search is faster, and still finds close views."""
        return Asked.of(self._expanded(codes) if thorough else codes, list(map(len, codes)), self.idf)

    def points(self, codes: Sequence[Array]) -> Any:
        """Return the sparse roots of the word histograms."""
        import scipy.sparse

        chunks = (codes[at : at + _HISTOGRAMS_AT_ONCE] for at in range(0, len(codes), _HISTOGRAMS_AT_ONCE))
        return scipy.sparse.vstack(
            [scipy.sparse.csr_array(np.sqrt(list(map(self.histogram, chunk)))) for chunk in chunks]
        )

    def matches(self, asked: Asked, askers: Array, rows: Array, cluster: Workers | None = None) -> Array:
        """Return the matches of one pair after another, though not in the pairs' order."""
        parts = list(self._segments.split(rows))
        calls = {number: (self.name, asked, askers[places], local) for number, places, local in parts}
        found = self._segments.run(_match_pairs, calls, cluster)
        for (_, places, _), matches in zip(parts, found, strict=True):
            matches["pair"] = places[matches["pair"]]
        return np.concatenate([np.empty(0, np.uint8), *(matches.view(np.uint8) for matches in found)]).view(
            MATCH
        )


_COLUMN_TYPES: dict[str, type[Column]] = {"dense": DenseColumn, "keypoints": KeypointColumn}


def _column_type(state: FeatureState) -> type[Column]:
    if state.kind not in _COLUMN_TYPES:
        raise StoreError(f"this version cannot store or read codes of the kind {state.kind!r}")
    return _COLUMN_TYPES[state.kind]


def codec_of(folder: Path, state: FeatureState) -> Codec:
    """Return how a feature's codes are stored under its present model."""
    return Codec(folder, _column_type(state).block_type, state.model)


def open_segments(folder: Path, manifest: Manifest, opened: Iterable[SegmentReader] = ()) -> Segments:
    """Refer to a manifest's segments, reusing any that are open already."""
    codecs = {name: codec_of(folder, state) for name, state in manifest.features.items()}
    known = {reader.files: reader for reader in opened}
    readers = []
    for segment in manifest.segments:
        codes = tuple((feature, name, codecs[feature]) for feature, name in segment.codes.items())
        files = SegmentFiles(folder, segment.size, codes, tuple(segment.raws.items()))
        readers.append(known.get(files) or SegmentReader(files))
    return Segments(readers)


def open_columns(
    folder: Path, manifest: Manifest, segments: Segments, own_features: Iterable[Feature], cache: Cache | None
) -> dict[str, Column]:
    """Refer to a manifest's features. `own_features` are instances that the user has supplied."""
    given = {feature.name: feature for feature in own_features}
    return {
        name: _column_type(state)(name, state, codec_of(folder, state), segments, given.get(name), cache)
        for name, state in manifest.features.items()
    }


def dense(columns: Iterable[Column]) -> list[Column]:
    """Return the columns whose codes are points."""
    return [column for column in columns if column.is_dense]


def with_keypoints(columns: Iterable[Column]) -> Column | None:
    """Return the first column whose matches can be checked by geometry."""
    return next((column for column in columns if column.has_keypoints), None)


def with_text(columns: Iterable[Column]) -> Column | None:
    """Return a column that embeds text. The one made for it is asked first, which spares loading others."""
    ordered = sorted(columns, key=lambda column: column.name != Text.name)
    return next((column for column in ordered if column.embeds_text), None)
