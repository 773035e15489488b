"""How much each output channel of a layer matters to the layer that reads it."""

from collections.abc import Sequence

import numpy as np

from lrx.core.tensors import Array
from lrx.graph.editor import GraphEditor
from lrx.graph.epilogue import Epilogue, epilogues, sole_reader
from lrx.graph.layers import Layer, find_layers
from lrx.graph.model import Model

_FLOOR = 0.1  # of the mean; refitting the reader may give a use to a channel that has none now


def channel_importance(model: Model, layers: Sequence[Layer]) -> list[Array]:
    """For each layer, [outputs] with a mean near 1: the energy of the weights that read each channel.

    It is known only where one rectifier leads to one further layer. Elsewhere all channels count alike.
    """
    editor = GraphEditor(model)
    every = [layer for layer in find_layers(model) if not layer.skip_reason]
    after = dict(zip((layer.output for layer in every), epilogues(model, every), strict=True))
    by_output = {layer.output: layer for layer in every}
    found = []
    for layer in layers:
        reader = by_output.get(_reader_of(editor, after[layer.output]))
        if reader and reader.linear == layer.linear and reader.shape[1] == layer.shape[0]:
            squares = np.square(reader.kernel, dtype=np.float32).reshape(*reader.shape[:2], -1).sum(axis=2)
            energy = after[reader.output].scale ** 2 @ squares
            found.append(np.maximum(energy / (energy.mean() or 1.0), _FLOOR))
        else:
            found.append(np.ones(layer.shape[0]))
    return found


def _reader_of(editor: GraphEditor, epilogue: Epilogue) -> str:
    """The output of the one node behind the epilogue's rectifier, or an empty name."""
    rectifier = sole_reader(editor, editor.tensor(epilogue.end)) if epilogue.rectified else None
    node = sole_reader(editor, rectifier.outputs[0]) if rectifier else None
    return str(node.outputs[0].name) if node else ""
