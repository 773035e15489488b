"""A vector for each input, which is compared with others by cosine. The drop is 100 × (1 − the mean cosine)."""

import math

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.outputs import OutputSpec, Shape
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array
from lrx.graph.editor import GraphEditor
from lrx.metrics.embeddings import cosines, neighbours_kept
from lrx.metrics.sums import RunningSums
from lrx.tasks.base import Metrics, TaskDefinition
from lrx.tasks.logits import flattened

_SEARCHED_INPUTS = 4096  # among which neighbours are found, in time that grows with the square


class Embedding(TaskDefinition):
    takes_labels = False
    drops_in_any_output = True

    def fits(self, shape: Shape) -> bool:
        return math.prod(shape) > 1 and math.prod(shape) == max(shape)

    def head(self, editor: GraphEditor, output: gs.Tensor, spec: OutputSpec, record: Preprocessing) -> gs.Variable:
        return flattened(editor, editor.cast(output, np.float32), spec)

    def add_compared(self, sums: RunningSums, output: Array, reference: Array) -> None:
        sums.add("cosine", cosines(output, reference))
        sums.keep("embeddings", np.stack([output, reference], axis=1), _SEARCHED_INPUTS)

    def closeness(self, sums: RunningSums) -> Metrics:
        both = sums.kept("embeddings")
        neighbours = None if both is None else neighbours_kept(both[:, 0], both[:, 1])
        return {"cosine": sums.mean("cosine"), "neighbours": neighbours}

    def drop_terms(self, output: Array, reference: Array, labels: Array | None) -> Array:
        """For each model, its cosine to the reference, and a 1 that counts the input."""
        terms = np.ones((len(output), 2, 2))
        terms[:, 0, 0] = cosines(output.reshape(len(output), -1), reference.reshape(len(output), -1))
        return terms

    def drop(self, sums: Array) -> float:
        return float(100 * (1 - sums[0, 0] / sums[0, 1]))

    def drop_unit(self, labelled: bool) -> str:
        return "points of cosine"

    def wrecking_drop(self, labelled: bool) -> float:
        return 15


DEFINITION = Embedding()
