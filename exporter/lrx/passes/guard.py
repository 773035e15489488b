"""Stopping a run on bad input. ONNX has no assertion, but ONNX Runtime's CPU provider refuses an index out of range."""

import onnx_graphsurgeon as gs

from lrx.graph.editor import GraphEditor
from lrx.graph.model import OWN_PREFIX


def stop_unless_zero(editor: GraphEditor, faults: gs.Tensor, value: gs.Tensor, name: str) -> gs.Variable:
    """`value`, if the int64 scalar `faults` is 0. Otherwise the run fails, with an error that shows `name`."""
    return editor.op("Gather", editor.along("Unsqueeze", value, [0]), faults, name=f"{OWN_PREFIX}{name}")
