"""Converting a model from any exporter to the one form that the commands work on."""

from pathlib import Path

from lrx.core.errors import LrxError, OutOfMemoryError
from lrx.core.progress import note
from lrx.core.tensors import Feeds
from lrx.evaluate.shapes import example_feeds
from lrx.graph.batch_first import with_batch_first
from lrx.graph.constant_folding import with_weights_folded, without_weight_inputs
from lrx.graph.model import Model
from lrx.graph.opsets import OLDEST_OPSET, converted
from lrx.passes.fingerprint import with_fingerprint_of
from lrx.runtime.session import Session
from lrx.runtime.tolerance import same_values


def canonical(source: Model, file: Path) -> Model:
    """An equivalent model in opset 11 or later, with its layers' weights stored and the batch first in every input."""
    model = in_opset_from(OLDEST_OPSET, source, file)
    model = with_batch_first(with_weights_folded(without_weight_inputs(model), _constant_outputs))
    return source if model is source else with_fingerprint_of(source, model)


def in_opset_from(opset: int, old: Model, file: Path) -> Model:
    """The model, converted to `opset` if its own is older."""
    if not 0 < old.opset < opset:
        return old
    try:
        new = converted(old, opset)
        _require_same_outputs(with_batch_first(old), with_batch_first(new))
    except OutOfMemoryError:
        raise
    except LrxError as error:
        raise LrxError(
            f"{file}: has opset {old.opset}, where lrx needs {opset} or later, and cannot be converted: "
            f"{error}. Export it again with a newer opset."
        ) from error
    note(f"{file} has opset {old.opset}, so it is read as opset {opset}.")
    return new


def _require_same_outputs(old: Model, new: Model) -> None:
    """Run both models, because onnx's converter changes the meaning of some operators."""
    feeds = example_feeds(old)
    try:
        expected = Session(old, optimize=False).run(feeds)
    except OutOfMemoryError:
        raise
    except LrxError:
        return  # ONNX Runtime has no kernels for opsets below 7, and noise is not a valid input for every model
    found = Session(new, optimize=False).run(feeds)
    if differing := [name for name in expected if not same_values(found[name], expected[name])]:
        raise LrxError(f"onnx's converter changes the values of its output {differing[0]}")


def _constant_outputs(model: Model) -> Feeds:
    """Run a model that has no inputs. If that fails, the weights stay computed and their layers are skipped."""
    try:
        return Session(model, optimize=False).run({})
    except OutOfMemoryError:
        raise
    except LrxError:
        return {}
