"""A float32 model lowered to float16, from start to end.

Overflow is found from each tensor's largest value. Other harm, such as tiny values that vanish or a small signal on a
large mean, is found by trying: the nodes are halved again and again until those that change the output are cornered.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np

from lrx.calibration.data import Calibration
from lrx.core.tensors import Array, Feeds
from lrx.graph.constants import Weight, weight
from lrx.graph.editor import GraphEditor
from lrx.graph.layers import find_layers
from lrx.graph.model import LARGE, Model
from lrx.passes.float_types import to_float16, to_float32, with_float16_weights
from lrx.precision.choices import FLOAT16, LayerPrecision, Lowered
from lrx.precision.float16_nodes import LARGEST, between_layers, overflowing, suitable_nodes
from lrx.runtime.context import Context
from lrx.runtime.session import Session

_TOLERANCE = 2.5e-4  # of an output's variance over the inputs; ordinary rounding causes about a hundredth of this
_WEIGHT_TOLERANCE = 1e-3  # of the largest weight in a row or a column
_TRIAL_BYTES = 2**22
_MOST_GROUPS = 64  # the halving stops at this share of the model, which limits the number of trials

Harms = Callable[[Model], bool]


def lower_to_float16(
    model: Model, names: Collection[str] | None, calibration: Calibration, context: Context
) -> Lowered:
    """`names` are those of the layers that may be lowered, if not all may."""
    reasons = _left_out(model, names)
    nodes = between_layers(model, [node for node in suitable_nodes(model) if node not in reasons])
    too_large = overflowing(model, nodes, [*calibration.batches, *calibration.padded], context)
    reasons |= dict.fromkeys(too_large, "its values come too close to the largest in float16")
    nodes = between_layers(model, [node for node in nodes if node not in reasons])

    with context.progress.stage("Trying float16"):
        harms = _trial(model, calibration.up_to(_TRIAL_BYTES), context)
        harmful = _cornered(nodes, partial(to_float16, model), harms)
        reasons |= dict.fromkeys(harmful, "float16 would change the model's output too much")
        lowered = to_float16(model, between_layers(model, [node for node in nodes if node not in reasons]))
        others = _storable(lowered, names)
        fragile = _cornered(others, partial(with_float16_weights, model), harms)
    lowered = with_float16_weights(lowered, [name for name in others if name not in fragile])
    return Lowered(lowered, _choices(model, lowered, reasons, "lrx cannot convert its node"))


def store_in_float16(model: Model, names: Collection[str] | None, reason: str) -> Lowered:
    """Only the weights are lowered, for this `reason`. The model computes in float32, so nothing can overflow."""
    lowered = with_float16_weights(model, _storable(model, names))
    return Lowered(lowered, _choices(model, lowered, _left_out(model, names), reason))


def _left_out(model: Model, names: Collection[str] | None) -> dict[str, str]:
    if names is None:
        return {}
    nodes = [layer.output for layer in find_layers(model) if layer.name not in names]
    nodes += [node.output[0] for node in model.proto.graph.node if node.op_type == "Gather"]
    return dict.fromkeys(nodes, "--layers does not name it")


def _storable(model: Model, names: Collection[str] | None) -> list[str]:
    """The large float32 matrices of layers, embeddings and recurrent nodes that float16 holds well."""
    editor = GraphEditor(model)
    found = [layer.weight for layer in find_layers(model) if names is None or layer.name in names]
    for node in editor.graph.nodes if names is None else ():
        operands = node.inputs[:1] if node.op == "Gather" else node.inputs[1:3] if node.op in ("LSTM", "GRU") else []
        found += [each for tensor in operands if isinstance(each := weight(editor, tensor), Weight)]
    outputs = {spec.name for spec in model.outputs}
    weights = {each.source: each.values for each in found if each and each.source not in outputs}
    return [name for name, values in weights.items() if _worth_storing(values) and _fits(values)]


def _worth_storing(values: Array) -> bool:
    return values.dtype == np.float32 and values.ndim > 1 and values.nbytes >= LARGE


def _fits(values: Array) -> bool:
    """A row or a column of tiny weights may serve huge inputs, so each must keep its own precision."""
    if not np.abs(values).max() <= LARGEST:
        return False
    matrix = values.reshape(*values.shape[:2], -1)
    sizes = np.abs(matrix).max(axis=2)
    errors = np.abs(matrix.astype(np.float16) - matrix).max(axis=2)
    dead = 1e-12 * sizes.max()  # weight decay leaves such remains of an unused channel
    return all((errors.max(axis) <= _WEIGHT_TOLERANCE * sizes.max(axis) + dead).all() for axis in (0, 1))


def _trial(source: Model, batches: Sequence[Feeds], context: Context) -> Harms:
    def outputs(model: Model) -> list[list[Array]]:
        session = Session(model, context.device)
        return [list(each) for each in zip(*(session.run(batch).values() for batch in batches), strict=True)]

    exact = outputs(source)

    def harms(model: Model) -> bool:
        rounded = outputs(model if context.device.accelerated else to_float32(model, keep_rounding=True))
        return not all(_error(new, old) <= _TOLERANCE for new, old in zip(rounded, exact, strict=True))

    return harms


def _error(found: list[Array], exact: list[Array]) -> float:
    """Of one output over several batches: the squared error as a share of the variance."""
    if any(new.shape != old.shape for new, old in zip(found, exact, strict=True)):
        return np.inf
    alike = [index for index, old in enumerate(exact) if old.shape[1:] == exact[0].shape[1:]]
    new, old = (np.concatenate([np.atleast_1d(each[index]) for index in alike]) for each in (found, exact))
    if old.dtype.kind != "f":
        return float(np.mean(new != old)) ** 2
    with np.errstate(invalid="ignore"):
        new, old = (np.where(np.isfinite(old), each, 0).astype(np.float64) for each in (new, old))
        return float(np.mean((new - old) ** 2) / (old.var(axis=0).mean() or np.mean(old**2) or 1.0))


def _cornered(items: list[str], lowered: Callable[[list[str]], Model], harms: Harms) -> list[str]:
    """The items in the smallest groups that do harm when they alone are `lowered`."""
    smallest = max(len(items) // _MOST_GROUPS, 1)

    def among(group: list[str]) -> list[str]:
        if not group or not harms(lowered(group)):
            return []
        half = len(group) // 2
        return group if len(group) <= smallest else among(group[:half]) + among(group[half:])

    return among(items)


def _choices(source: Model, lowered: Model, reasons: Mapping[str, str], otherwise: str) -> dict[str, LayerPrecision]:
    """`reasons` are by the first outputs of the source's nodes."""
    choices = {}
    for old, new in zip(find_layers(source), find_layers(lowered), strict=True):
        reason = reasons.get(old.output, otherwise) if old.weight else old.skip_reason
        reason = "it computes in float64" if new.precision == "fp64" else reason
        choices[old.name] = LayerPrecision(new.precision, None if new.precision == FLOAT16 else reason)
    return choices
