"""One logit z for each input. The head gives the logits 0 and z, [N, 2], so the rest is classification."""

import math

import onnx_graphsurgeon as gs

from lrx.core.outputs import OutputSpec, Shape, Values
from lrx.core.preprocessing import Preprocessing
from lrx.graph.editor import GraphEditor
from lrx.tasks.classification import Classification
from lrx.tasks.logits import as_two_classes, flattened, logits_of


class Binary(Classification):
    def fits(self, shape: Shape) -> bool:
        return math.prod(shape) == 1

    def is_suggested_by(self, shape: Shape, values: Values) -> bool:
        return values is Values.PROBABILITIES and self.fits(shape)

    def head(self, editor: GraphEditor, output: gs.Tensor, spec: OutputSpec, record: Preprocessing) -> gs.Variable:
        return as_two_classes(editor, flattened(editor, logits_of(editor, output, spec, sigmoid=True), spec))


DEFINITION = Binary()
