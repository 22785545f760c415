"""Other vector indexes behind one interface, each with the builds and knobs worth sweeping.

Cosine sets hold unit vectors, so every peer ranks them rightly by Euclidean distance.
"""

import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from etree import FlatIndex, TreeIndex
from etree.jit import Array

K = 10


class Peer:
    """`search` takes an effort, which is bisected, and each of `variants` in turn."""

    name: str
    efforts = (K, 4000)
    variants: tuple[Any, ...] = (None,)

    def __init__(self, build: Any = None) -> None:
        self.settings = build
        self.index: Any = None

    def __str__(self) -> str:
        return self.name if self.settings is None else f"{self.name} {self.settings}"

    def build(self, base: Array, metric: str) -> None:
        raise NotImplementedError

    def save(self, path: Path) -> None:
        self.index.save(str(path))

    def load(self, path: Path, base: Array) -> None:
        raise NotImplementedError

    def search(self, queries: Array, effort: int, variant: Any, threads: int) -> Array:
        raise NotImplementedError

    def search_one(self, query: Array, effort: int, variant: Any) -> Any:
        return self.search(query[None], effort, variant, 1)


class Tree(Peer):
    name, efforts, kind = "etree", (200, 1000), TreeIndex

    def build(self, base: Array, metric: str) -> None:
        self.index = self.kind.build(base, metric)

    def load(self, path: Path, base: Array) -> None:
        self.index = self.kind.load(path)

    def search(self, queries: Array, effort: int, variant: Any, threads: int) -> Array:
        return self.index.search(queries, K, effort / 1000, n_jobs=threads)[1]


class Flat(Tree):
    name, efforts, kind = "etree flat", (1000, 1000), FlatIndex


class Faiss(Peer):
    def build(self, base: Array, metric: str) -> None:
        import faiss

        faiss.omp_set_num_threads(1)
        self.index = faiss.index_factory(base.shape[1], self.settings)
        if "HNSW" in self.settings:
            self.index.hnsw.efConstruction = 100
        self.index.train(base[:200_000])
        self.index.add(base)

    def save(self, path: Path) -> None:
        import faiss

        faiss.write_index(self.index, str(path))

    def load(self, path: Path, base: Array) -> None:
        import faiss

        self.index, self._tuned = faiss.read_index(str(path)), None

    def search(self, queries: Array, effort: int, variant: Any, threads: int) -> Array:
        if self._tuned != (effort, variant, threads):
            import faiss

            faiss.omp_set_num_threads(threads)
            faiss.ParameterSpace().set_index_parameters(self.index, self.knobs.format(effort, variant))
            self._tuned = effort, variant, threads
        return self.index.search(queries, K)[1]


class FaissFlat(Faiss):
    name, efforts, knobs = "FAISS flat", (1, 1), ""


class FaissHnsw(Faiss):
    name, knobs = "FAISS HNSW", "efSearch={0}"


class FaissFastScan(Faiss):
    name, efforts, knobs = "FAISS IVF fast scan", (1, 512), "nprobe={0},k_factor_rf={1}"
    variants = (2, 3, 4, 6, 10, 16)


class FaissPcaFastScan(FaissFastScan):
    name = "FAISS PCA + IVF fast scan"


class Symphony(Peer):
    name = "SymphonyQG"

    def build(self, base: Array, metric: str) -> None:
        from rabitqlib import SymqgIndex

        self.index = SymqgIndex(base.shape[1], max_degree=self.settings, seed=0)
        self.index.add(base, num_threads=1)

    def load(self, path: Path, base: Array) -> None:
        from rabitqlib import SymqgIndex

        self.index = SymqgIndex.load(path)

    def search(self, queries: Array, effort: int, variant: Any, threads: int) -> Array:
        return self.index.search(queries, K, effort, num_threads=threads)[0]


class Lorann(Peer):
    name, efforts, variants = "LoRANN", (1, 256), (20, 40, 80, 160, 320, 640)

    def build(self, base: Array, metric: str) -> None:
        import lorann

        n_clusters, reduced = self.settings
        self.index = lorann.LorannIndex(base, n_clusters, reduced, distance=lorann.L2, copy=True)
        self.index.build(n_threads=1)

    def load(self, path: Path, base: Array) -> None:
        import lorann

        self.index = lorann.LorannIndex.load(str(path))

    def search(self, queries: Array, effort: int, variant: Any, threads: int) -> Array:
        return self.index.search(queries, K, min(effort, self.settings[0]), variant, n_threads=threads)

    def search_one(self, query: Array, effort: int, variant: Any) -> Any:
        return self.search(query, effort, variant, 1)


class Scann(Peer):
    name, efforts, variants = "ScaNN", (1, 256), (20, 30, 50, 80, 140, 250)

    def build(self, base: Array, metric: str) -> None:
        import scann

        n_leaves, block = self.settings
        measure = "dot_product" if metric == "cosine" else "squared_l2"
        builder = scann.scann_ops_pybind.builder(base, K, measure).set_n_training_threads(1)
        builder = builder.tree(
            n_leaves, 10, training_sample_size=200_000, spherical=metric == "cosine", quantize_centroids=True
        )
        threshold = 0.2 if metric == "cosine" else float("nan")
        self.index = (
            builder.score_ah(block, anisotropic_quantization_threshold=threshold).reorder(100).build()
        )

    def save(self, path: Path) -> None:
        path.mkdir(exist_ok=True)
        self.index.serialize(str(path))

    def load(self, path: Path, base: Array) -> None:
        import scann

        self.index = scann.scann_ops_pybind.load_searcher(str(path))

    def search(self, queries: Array, effort: int, variant: Any, threads: int) -> Array:
        search = self.index.search_batched if threads == 1 else self.index.search_batched_parallel
        return search(queries, K, variant, effort)[0]

    def search_one(self, query: Array, effort: int, variant: Any) -> Any:
        return self.index.search(query, K, variant, effort)


class Hnswlib(Peer):
    name = "hnswlib"

    def build(self, base: Array, metric: str) -> None:
        import hnswlib

        self.index = hnswlib.Index("l2", base.shape[1])
        self.index.init_index(len(base), self.settings, 150)
        self.index.add_items(base, num_threads=1)

    def save(self, path: Path) -> None:
        self.index.save_index(str(path))

    def load(self, path: Path, base: Array) -> None:
        import hnswlib

        self.index = hnswlib.Index("l2", base.shape[1])
        self.index.load_index(str(path))

    def search(self, queries: Array, effort: int, variant: Any, threads: int) -> Array:
        self.index.set_ef(effort)
        return self.index.knn_query(queries, K, threads)[0]


class Pynndescent(Peer):
    name, efforts = "pynndescent", (1, 60)

    def build(self, base: Array, metric: str) -> None:
        import pynndescent

        self.index = pynndescent.NNDescent(base, n_neighbors=self.settings, n_jobs=1, random_state=0)
        self.index.prepare()

    def save(self, path: Path) -> None:
        path.write_bytes(pickle.dumps(self.index))

    def load(self, path: Path, base: Array) -> None:
        self.index = pickle.loads(path.read_bytes())  # Written by `save`, just above.

    def search(self, queries: Array, effort: int, variant: Any, threads: int) -> Array:
        return self.index.query(queries, K, epsilon=(effort - 1) / 100)[0]


class Usearch(Peer):
    name = "usearch"

    def build(self, base: Array, metric: str) -> None:
        from usearch.index import Index

        degree, dtype = self.settings
        self.index = Index(ndim=base.shape[1], metric="l2sq", dtype=dtype, connectivity=degree)
        self.index.add(None, base, threads=1)

    def load(self, path: Path, base: Array) -> None:
        from usearch.index import Index

        self.index = Index.restore(str(path))

    def search(self, queries: Array, effort: int, variant: Any, threads: int) -> Array:
        self.index.expansion_search = effort
        return self.index.search(queries, K, threads=threads).keys


class Svs(Peer):
    """Vamana over float16. Its LVQ and LeanVec compression need an Intel processor."""

    name = "SVS"

    def build(self, base: Array, metric: str) -> None:
        import svs

        parameters = svs.VamanaBuildParameters(graph_max_degree=self.settings, window_size=100)
        self.index = svs.Vamana.build(parameters, base.astype(np.float16), svs.DistanceType.L2, 1)

    def save(self, path: Path) -> None:
        path.mkdir(exist_ok=True)
        self.index.save(*(str(path / part) for part in ("config", "graph", "data")))

    def load(self, path: Path, base: Array) -> None:
        import svs

        data = svs.VectorDataLoader(str(path / "data"), svs.DataType.float16)
        self.index = svs.Vamana(str(path / "config"), svs.GraphLoader(str(path / "graph")), data)

    def search(self, queries: Array, effort: int, variant: Any, threads: int) -> Array:
        if (self.index.search_window_size, self.index.num_threads) != (effort, threads):
            self.index.search_window_size, self.index.num_threads = effort, threads
        return self.index.search(queries, K)[0]


class Vsag(Peer):
    """HGraph over short codes, with an exact rerank. Its Python interface takes one query at a time."""

    name, efforts = "VSAG", (K, 1000)

    def _empty(self, base: Array) -> Any:
        import pyvsag

        pyvsag.set_logger_off()
        degree, codes = self.settings
        graph = {"max_degree": degree, "ef_construction": 100, "build_thread_count": 1}
        graph |= {"base_quantization_type": codes, "use_reorder": True, "precise_quantization_type": "fp32"}
        settings = {"dtype": "float32", "metric_type": "l2", "dim": base.shape[1], "index_param": graph}
        return pyvsag.Index("hgraph", json.dumps(settings))

    def build(self, base: Array, metric: str) -> None:
        self.index = self._empty(base)
        self.index.build(base, np.arange(len(base)), *base.shape)

    def load(self, path: Path, base: Array) -> None:
        self.index = self._empty(base)
        self.index.load(str(path))

    def search(self, queries: Array, effort: int, variant: Any, threads: int) -> Array:
        return np.array([self.search_one(query, effort, variant) for query in queries])

    def search_one(self, query: Array, effort: int, variant: Any) -> Any:
        return self.index.knn_search(query, K, f'{{"hgraph": {{"ef_search": {effort}}}}}')[0]


def contenders(base: Array) -> Iterator[Peer]:
    """Yield every build to try. A million rows get fewer, as each takes minutes."""
    n_rows, n_dimensions = base.shape
    is_large, root = n_rows > 500_000, 2 ** round(n_rows.bit_length() / 2 - 0.3)
    refiner = "Refine(SQ8_direct)" if (base[:1000].astype(np.uint8) == base[:1000]).all() else "RFlat"
    yield from (Tree(), Flat(), FaissFlat("Flat"))
    yield from map(Symphony, (32, 64))
    for n_lists in (4 * root,) if is_large else (2 * root, 4 * root):
        yield FaissFastScan(f"IVF{n_lists},PQ{n_dimensions // 2}x4fs,{refiner}")
        for width in (width for width in (64, 128, 256) if width < n_dimensions):
            yield FaissPcaFastScan(f"PCA{width},IVF{n_lists},PQ{max(width // 2, 64)}x4fs,{refiner}")
    yield from (Lorann((2 * root, width)) for width in ((None,) if n_dimensions < 200 else (128, 192, 256)))
    yield from (Scann((4 * root, block)) for block in ((2,) if n_dimensions < 200 else (2, 4)))
    for degree in (16, 32):
        yield from (FaissHnsw(f"HNSW{degree}"), Hnswlib(degree), Usearch((degree, "f16")))
        yield from (Svs(2 * degree), Pynndescent(2 * degree))
    yield from (Vsag((32, "sq8_uniform")), Vsag((64, "sq4_uniform")))
