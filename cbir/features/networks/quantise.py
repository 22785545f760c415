"""Rewriting a graph's matrix products in int8.

A transformer has a few channels whose values dwarf the rest, and one 8-bit scale for all would round
the rest to nothing. As in SmoothQuant (Xiao et al.), those channels are scaled down and their weights up.
"""

import copy
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from cbir.features.networks.graphs import inputs_for
from etree.jit import Array

_MIGRATION = 0.5  # The power of a channel's excess that goes to the weights. Higher ones agree less.
_FEWEST_WEIGHTS = 4096


def _products(graph: Any) -> list[Any]:
    """Return the nodes that multiply by a sizeable matrix of weights."""
    matrices = {
        one.name
        for one in graph.initializer
        if len(one.dims) == 2
        and one.data_type == onnx.TensorProto.FLOAT
        and np.prod(one.dims) >= _FEWEST_WEIGHTS
    }
    return [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in matrices]


def channel_peaks(path: Path, items: Iterable[dict[str, Array]]) -> dict[str, Array]:
    """Run a graph whose weights lie beside it; return the peak of each channel that a product reads."""
    model = onnx.load(path, load_external_data=False)
    names = sorted({node.input[0] for node in _products(model.graph)})
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    peaks: dict[str, Array] = {}
    for item in items if names else ():
        values = session.run(names, inputs_for(session, item))
        for name, array in zip(names, values, strict=True):
            peaks[name] = np.maximum(
                peaks.get(name, 0), np.abs(array).reshape(-1, array.shape[-1]).max(axis=0)
            )
    return peaks


class _Rewriter:
    """A graph's nodes and weights, while they are being changed."""

    def __init__(self, graph: Any) -> None:
        self.arrays = {one.name: numpy_helper.to_array(one) for one in graph.initializer}
        self.makers = {node.output[0]: copy.deepcopy(node) for node in graph.node}
        self.readers: dict[str, list[Any]] = defaultdict(list)
        for node in self.makers.values():
            for name in node.input:
                self.readers[name].append(node)
        for port in graph.output:
            self.readers[port.name].append(helper.make_node("Output", [], []))
        self.preludes: dict[str, Any] = {}  # A new node, by the result of the node that it must precede.

    def keep(self, name: str, array: Array) -> str:
        """Add weights, and return their name."""
        self.arrays[name] = array
        return name

    def scale_channels(self, source: str, products: list[Any], factors: Array) -> str:
        """Return the name of the source times the factors. A normalisation does that for free."""
        maker = self.makers.get(source)
        readers = [node for node in self.readers[source] if node.op_type != "Shape"]
        is_norm = maker and maker.op_type == "LayerNormalization" and set(maker.input[1:]) <= set(self.arrays)
        if maker and is_norm and len(readers) == len(products):
            for at, name in enumerate(maker.input[1:], 1):
                maker.input[at] = self.keep(f"{source}/{at}", self.arrays[name] * factors)
            return source
        inputs = [source, self.keep(f"{source}/factors", factors)]
        self.preludes[products[0].output[0]] = helper.make_node("Mul", inputs, [f"{source}/even"])
        return f"{source}/even"

    def absorb(self, product: Any, operation: str, width: int) -> Array | None:
        """If a product's result only meets a constant vector in this operation, take over that step."""
        follower, *others = self.readers[product.output[0]]
        constants = [self.arrays[name] for name in follower.input if name in self.arrays]
        if others or follower.op_type != operation or [one.shape for one in constants] != [(width,)]:
            return None
        del self.makers[follower.output[0]]
        product.output[0] = follower.output[0]
        return constants[0]

    def in_int8(self, product: Any, source: str, weights: Array, largest: int) -> None:
        """Let one node do a product, and add the bias and apply the gain that may follow it."""
        name, width = product.output[0], weights.shape[1]
        bias = self.absorb(product, "Add", width)
        bias = np.zeros(width, np.float32) if bias is None else bias
        if (gain := self.absorb(product, "Mul", width)) is not None:
            weights, bias = weights * gain, bias * gain
        steps = np.maximum(np.abs(weights).max(axis=0) / np.float32(largest), np.float32(1e-30))
        whole = self.keep(f"{name}/weights", np.rint(weights / steps).astype(np.int8))
        inputs = [source, whole, self.keep(f"{name}/steps", steps), "", self.keep(f"{name}/bias", bias)]
        product.CopyFrom(
            helper.make_node("DynamicQuantizeMatMul", inputs, list(product.output), domain="com.microsoft")
        )

    def write(self, graph: Any) -> None:
        """Put the nodes, and the weights that they use, into a graph."""
        nodes = [one for name, node in self.makers.items() for one in (self.preludes.get(name), node) if one]
        replaced = self.readers.keys() - {name for node in nodes for name in node.input}
        used = self.arrays.keys() - replaced  # Weights that no node here read may serve a subgraph.
        del graph.node[:], graph.initializer[:]
        graph.node.extend(nodes)
        graph.initializer.extend(numpy_helper.from_array(self.arrays[name], name) for name in sorted(used))


def quantise(model: Any, peaks: dict[str, Array], bits: int) -> None:
    """Change a loaded model so that its products take weights of so many bits, and 8-bit values."""
    rewriter, by_source = _Rewriter(model.graph), defaultdict(list)
    for node in _products(model.graph):
        by_source[node.input[0]].append(rewriter.makers[node.output[0]])
    for source, products in by_source.items():
        # Quiet channels are left alone: other pictures may well excite them.
        ceiling = max(np.median(peaks[source]), 1e-30)
        excess = (np.maximum(peaks[source] / ceiling, 1) ** _MIGRATION).astype(np.float32)
        even = rewriter.scale_channels(source, products, 1 / excess)
        for product in products:
            weights = rewriter.arrays[product.input[1]] * excess[:, None]
            rewriter.in_int8(product, even, weights, 2 ** (bits - 1) - 1)
    rewriter.write(model.graph)
    if all(opset.domain != "com.microsoft" for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
