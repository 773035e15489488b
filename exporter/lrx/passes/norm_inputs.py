"""Turning a model's BatchNorm statistics into inputs of the graph, which makes it an MCBN model, and back.

The means and variances are required inputs. If they had defaults, a caller who forgot to feed them would silently
get zero uncertainty. The trained running statistics are kept in the model's metadata, which runtimes ignore.
"""

import base64
import json
from collections.abc import Sequence

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from lrx.core.errors import LrxError
from lrx.graph.editor import GraphEditor
from lrx.graph.layers import Norm, find_norms, matching
from lrx.graph.model import Model

METADATA_KEY = "lrx.mcbn"
FORMAT_VERSION = 1
WITHOUT_SAMPLING = "after `lrx record --holdout DATA`, --method plain gives any model an uncertainty in one pass."


def select_norms(model: Model, globs: Sequence[str] = ()) -> list[Norm]:
    """The BatchNorm layers that can be sampled, among those that the globs match, or among all if there are none."""
    norms = find_norms(model)
    if not norms:
        raise LrxError(
            "The model has no BatchNormalization node, so MCBN has nothing to sample. If the network has BatchNorm "
            "layers, its exporter folded them away: export it with `lrx export`, which keeps them. "
            f"Otherwise: {WITHOUT_SAMPLING}"
        )
    chosen = matching(norms, globs, "--mcbn-layers") if globs else norms
    if usable := [norm for norm in chosen if not norm.skip_reason]:
        return usable
    raise LrxError(f"No BatchNorm layer can be sampled. {chosen[0].name}: {chosen[0].skip_reason}.")


def expose_statistics(model: Model, norms: Sequence[Norm]) -> Model:
    """The MCBN model: each norm's mean and variance become float32 inputs named by `Norm.keys`."""
    editor = GraphEditor(model)
    running = {}
    for norm in norms:
        node = editor.tensor(norm.output).inputs[0]
        for index, key, stored in zip((3, 4), norm.keys, norm.weights[2:], strict=True):
            fed = editor.variable(key, np.float32, [norm.channels])
            editor.graph.inputs.append(fed)
            node.inputs[index] = fed if stored.dtype == np.float32 else editor.cast(fed, stored.dtype)
            tensor = numpy_helper.from_array(stored.values.astype(stored.dtype), stored.source)
            running[key] = base64.b64encode(tensor.SerializeToString()).decode()
    return editor.finish().with_metadata({METADATA_KEY: json.dumps({"version": FORMAT_VERSION, "running": running})})


def restore_statistics(model: Model) -> tuple[Model, list[Norm] | None]:
    """The model with its running statistics back in place, and the norms that were exposed, if any were."""
    if METADATA_KEY not in model.metadata:
        return model, None
    running = _running(model)
    editor = GraphEditor(model)
    outputs: set[str] = set()
    for key, tensor in running.items():
        stored = editor.constant(tensor.name, numpy_helper.to_array(tensor))
        readers = editor.tensor(key).outputs
        fed = readers[0].outputs[0] if readers and readers[0].op == "Cast" else editor.tensor(key)
        outputs.update(node.outputs[0].name for node in fed.outputs)
        editor.redirect(fed, stored)
    editor.graph.inputs = [tensor for tensor in editor.graph.inputs if tensor.name not in running]
    plain = editor.finish().with_metadata({METADATA_KEY: None})
    return plain, [norm for norm in find_norms(plain) if norm.output in outputs]


def _running(model: Model) -> dict[str, onnx.TensorProto]:
    try:
        record = json.loads(model.metadata[METADATA_KEY])
        if record["version"] > FORMAT_VERSION:
            raise LrxError(f"This MCBN model has format version {record['version']}, which needs a newer lrx.")
        return {key: onnx.TensorProto.FromString(base64.b64decode(text)) for key, text in record["running"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, DecodeError) as error:
        raise LrxError(f"The model's {METADATA_KEY} entry is damaged. Run `lrx rewrite --mcbn` again.") from error
