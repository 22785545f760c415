"""Dense codes: a segment's vectors with their cosines, and the tree that finds them among many segments."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from cbir.errors import CbirError
from cbir.features.vectors import unit_length
from cbir.store import format1
from etree.arrayfile import Arrays, expect
from etree.distance import prefetch_row, product
from etree.index import TreeIndex
from etree.jit import Array, kernel
from etree.projection import SAMPLE_ROWS, principal_axes
from etree.storage import FLOAT16, batches
from etree.threads import over_slices, serial_blas

_RECALL = 0.95
_HISTOGRAM_AXES = 128  # Along so many, the ten nearest histograms are among the first 32.
_AHEAD = 2  # Rows.


def unit_rows(codes: Sequence[Array] | Array) -> Array:
    """Stack codes as float32 rows of length 1."""
    return unit_length(np.array(codes, np.float32))


@kernel
def _cosines(vectors: Array, lengths: Array, queries: Array, askers: Array, rows: Array) -> Array:
    cosines = np.empty(len(rows), np.float32)
    for pair, row in enumerate(rows):
        prefetch_row(vectors, rows[min(pair + _AHEAD, len(rows) - 1)])
        cosines[pair] = product(vectors, row, queries, askers[pair]) / max(lengths[row], np.float32(1e-30))
    return cosines


def _check_width(queries: Array, width: int) -> None:
    if queries.shape[1:] != (width,):
        raise CbirError(
            f"a query has {queries[0].size} numbers where the index has {width}; "
            "after changing a feature, run `cbir rebuild`"
        )


@dataclasses.dataclass(frozen=True)
class VectorBlock:
    """A vector a row. One of zeros says nothing: its similarity to everything is 0."""

    vectors: Array  # uint8 or float16 if that loses nothing, or else float32 of length 1
    lengths: Array

    @classmethod
    def build(cls, codes: Sequence[Array], model: Arrays) -> Self:
        """Stack one vector a row."""
        vectors = np.stack(list(codes))
        if vectors.ndim != 2 or not vectors.shape[1]:
            raise ValueError(f"a code must be a vector, not of the shape {vectors.shape[1:]}")
        if vectors.dtype != np.uint8:
            halves = vectors.clip(-1, 1).astype(np.float16)
            vectors = halves if np.array_equal(halves, vectors) else unit_rows(vectors)
        parts = (vectors[part].astype(np.float32) for part in batches(*vectors.shape))
        lengths = np.concatenate([np.linalg.norm(part, axis=1) for part in parts])
        if not np.isfinite(lengths).all():
            raise ValueError("a code holds NaN or infinity")
        return cls(vectors, lengths)

    @classmethod
    def from_arrays(cls, arrays: Arrays, model: Arrays, n_rows: int) -> Self:
        """Restore a block, raising ValueError if the arrays do not fit together."""
        if "vectors" not in arrays:
            arrays = format1.migrate_vectors(arrays, n_rows)
        vectors = arrays["vectors"]
        dtype = vectors.dtype if vectors.dtype in (np.uint8, np.float16) else np.float32
        expect(vectors, dtype, n_rows, vectors.shape[-1])
        expect(arrays["lengths"], np.float32, n_rows)
        return cls(vectors, arrays["lengths"])

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        return {"lengths": self.lengths, "vectors": self.vectors}

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def width(self) -> int:
        """The length of a vector."""
        return int(self.vectors.shape[1])

    def codes(self, rows: Array) -> list[Array]:
        """Return the vectors of these rows."""
        return list(self.vectors[rows].astype(np.uint8 if self.vectors.dtype == np.uint8 else np.float32))

    def scores(self, asked: Array, askers: Array, rows: Array, tfidf: bool = False) -> Array:
        """Return the cosine of each pair of a query, of length 1, and a row."""
        _check_width(asked, self.width)
        stored = self.vectors.view(FLOAT16) if self.vectors.dtype == np.float16 else self.vectors
        return _cosines(stored, self.lengths, asked, askers, rows)


def _points(vectors: Array, axes: Array) -> Array:
    return np.asarray(vectors @ axes) if axes.size else vectors


class VectorTree:
    """The finder of a dense column: a `TreeIndex` of its vectors, rounded, and shortened if bytes."""

    n_proposed: ClassVar[int] = 64  # The neighbour graph reorders them; with 40 it gains less.
    most_scanned: ClassVar[int] = 4096  # Scoring so many in full takes about as long as a search.

    def __init__(self, index: TreeIndex, telling: Array, axes: Array) -> None:
        self._index, self._telling, self._axes = index, telling, axes

    @classmethod
    def build(cls, blocks: Sequence[VectorBlock], n_jobs: int) -> Self:
        """Index the rows of some blocks, numbered through."""
        n_rows, axes = sum(map(len, blocks)), np.zeros((blocks[0].width, 0), np.float32)
        runs = [block.vectors[part] for block in blocks for part in batches(*block.vectors.shape)]
        with serial_blas():
            if runs[0].dtype == np.uint8 and blocks[0].width > 2 * _HISTOGRAM_AXES:
                sample = unit_rows(np.concatenate([run[:: n_rows // SAMPLE_ROWS + 1] for run in runs]))
                axes = principal_axes(sample, _HISTOGRAM_AXES, np.random.default_rng(0))[1].astype(np.float32)

            def points_of(which: slice) -> Array:
                return _points(unit_rows(runs[which.start]), axes).astype(np.float16)

            points = np.concatenate(over_slices(points_of, len(runs), n_jobs, 1))
        telling = np.concatenate([block.lengths > 0 for block in blocks])
        return cls(TreeIndex.build(points, n_jobs=n_jobs, storage="int8"), telling, axes)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Restore a tree, raising ValueError if the arrays do not fit together."""
        index = TreeIndex.from_arrays(arrays)
        expect(arrays["telling"], np.uint8, index.n_ids)
        return cls(index, arrays["telling"].view(bool), arrays["axes"])

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        return self._index.to_arrays() | {"telling": self._telling.view(np.uint8), "axes": self._axes}

    def propose(self, asked: Array, count: int, allow: Array) -> Array:
        """Return for each query about the `count` nearest allowed rows. Zeros come last."""
        _check_width(asked, len(self._axes))
        telling = allow & self._telling
        n_telling = np.count_nonzero(telling)
        mask = None if n_telling == len(allow) else telling if n_telling >= count else allow
        return self._index.search(_points(asked, self._axes), count, _RECALL, mask)[1]
