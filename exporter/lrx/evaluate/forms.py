"""Other forms in which a GPU may run a model faster, and the race that chooses among them.

Which is fastest depends on the card. So a form is used only if, on that card, it gives what the plain form gives and
takes less time.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from lrx.core.errors import LrxError
from lrx.core.tensors import Array, Feeds
from lrx.evaluate.timing import time_in_turns
from lrx.graph.layers import find_layers
from lrx.graph.model import Model
from lrx.passes.fold_norms import fold_norms
from lrx.passes.fused_convolutions import with_fused_convolutions
from lrx.runtime.devices import Device
from lrx.runtime.session import Session
from lrx.runtime.tolerance import same_on

T = TypeVar("T")

_LEAST_GAIN = 1.03  # less than this is noise


def other_forms(model: Model, device: Device, feeds: Feeds) -> Iterator[Callable[[], Session]]:
    """Functions that each open a session: channels last in float16, and with fused convolutions in float32."""
    convolutions = [layer for layer in find_layers(model) if layer.op == "Conv"]
    if convolutions and device.suited_to(model).tensor_cores:
        yield partial(Session, model, replace(device, channels_last=True))
    elif convolutions:
        folded = fold_norms(model, [x for x in convolutions if x.weight and not x.shared and not x.skip_reason])
        if (fused := with_fused_convolutions(folded, feeds)) is not folded:
            yield partial(Session, fused, device)


def fastest(plain: T, others: Iterable[Callable[[], T]], run: Callable[[T], Iterable[Array]], device: Device) -> T:
    """`plain`, or what one of the `others` makes. `device` is that of the plain form's session."""
    expected = list(run(plain))
    best = plain
    for make in others:
        try:
            other = make()
            matches = all(same_on(device, *both) for both in zip(run(other), expected, strict=True))
            if matches and speed_ratio(partial(run, best), partial(run, other)) >= _LEAST_GAIN:
                best = other
        except LrxError:  # cuDNN may refuse the form, or the card may lack the memory for another session
            continue
    return best


def speed_ratio(old: Callable[[], object], new: Callable[[], object]) -> float:
    old_time, new_time = time_in_turns([old, new], seconds=0, runs=3, warm_up=0).min(axis=1)
    return float(old_time / new_time)
