"""Rewrite the exported tissue network so that onnxruntime runs it quickly, in little memory."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bids_msresponse.imaging.template import COARSE_GRID

PER_CELL = ("/Concat", "/Add_1")  # From these nodes on, the network treats each cell by itself.


class _Graph:
    """The nodes and constants of the new model."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, values: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(values, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, kind: str, *inputs: str | np.ndarray, output: str = "", **attributes) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        output = output or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output


def _as_2d(graph: _Graph, x: str, weight: np.ndarray, bias: np.ndarray, shape: tuple) -> str:
    """A 3 x 3 x 3 convolution as the sum of three 2D ones, for which onnxruntime has fast code.

    The image's x and y axes are laid end to end as rows. A dilation then steps along x, and the
    padding along y. So the front and back faces see each other in place of zeros: both are air.
    """
    nx, ny, nz = shape
    rows, total = graph.add("Reshape", x, np.array([1, -1, nx * ny, nz])), ""
    for step in (-1, 0, 1):
        plane = weight[:, :, :, step + 1], bias * (step == 0)
        part = graph.add("Conv", rows, *plane, dilations=[ny, 1], pads=[ny - step, 1, ny + step, 1])
        total = graph.add("Add", total, part) if total else part
    return total


def for_inference(exported: Path, path: Path) -> None:
    """Write the network for the whole of `COARSE_GRID`, with the inputs that `tissue` gives it.

    It takes the flat indices `cells` too, and gives logits for those alone, as (cell, 8 × tissue).
    """
    model, graph = onnx.load(exported), _Graph()
    weights = {w.name: numpy_helper.to_array(w) for w in model.graph.initializer}
    halvings, by_cell = {"image": -1, "priors": 0}, set()
    for node in model.graph.node:
        if node.op_type == "Constant":
            weights[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            continue
        (output,), inputs = node.output, [weights.get(name, name) for name in node.input]
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        strided = attributes.get("strides", [1])[0] > 1
        halvings[output] = halvings[node.input[0]] + strided * (1 if node.op_type == "Conv" else -1)
        if node.name in PER_CELL:
            for k in (k for k, x in enumerate(inputs) if isinstance(x, str)):
                flat = graph.add("Reshape", inputs[k], np.array([-1, np.prod(COARSE_GRID.shape)]))
                inputs[k] = graph.add("Gather", graph.add("Transpose", flat), "cells")
        if node.name in PER_CELL or node.input[0] in by_cell:
            by_cell.add(output)
            if node.op_type == "Conv":
                matrix = inputs[1][..., 0, 0, 0]
                graph.add("Gemm", inputs[0], matrix, *inputs[2:], output=output, transB=1)
            elif node.op_type == "Add" and graph.nodes[-1].op_type == "Gemm":
                # As that product's bias, which saves an array of all logits.
                graph.nodes[-1].input.append(inputs[0])
                graph.nodes[-1].output[0] = output
            elif node.op_type == "Transpose":
                graph.add("Identity", *inputs, output=output)
            else:
                graph.add(node.op_type, *inputs, output=output, **attributes)
        elif node.op_type == "Conv" and attributes["kernel_shape"] == [3, 3, 3] and not strided:
            shape = tuple(size >> halvings[output] for size in COARSE_GRID.shape)
            rows = _as_2d(graph, *inputs, shape)
            graph.add("Reshape", rows, np.array([1, -1, *shape]), output=output)
        else:
            graph.add(node.op_type, *inputs, output=output, **attributes)
    cells = helper.make_tensor_value_info("cells", TensorProto.INT64, ["cell"])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["cell", "logit"])
    rewritten = helper.make_graph(
        graph.nodes, "tissue", [*model.graph.input, cells], [logits], graph.constants
    )
    onnx.save(
        helper.make_model(rewritten, opset_imports=model.opset_import, ir_version=model.ir_version),
        path,
    )
