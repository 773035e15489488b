"""Running a model over a data set, in the form that suits its batches and its device."""

import time
from functools import partial

import numpy as np

from lrx.core.tensors import Array, Feeds
from lrx.evaluate.forms import fastest, other_forms
from lrx.graph.model import Model
from lrx.passes.image_input import PixelScaling, with_image_input
from lrx.runtime.devices import Device
from lrx.runtime.session import Session

_SECONDS_BEFORE_A_RACE = 2.0  # about what a race takes, so that a short job never pays for one


class Runner:
    """Its session is opened at the first batch, while the next ones are being decoded.

    With `scaling`, a batch may hold uint8 pixels [N, H, W, C] in place of the model's image input. They are a quarter
    of the bytes to upload, and the graph scales them on the device.
    """

    def __init__(self, model: Model, device: Device, scaling: PixelScaling | None = None) -> None:
        self._model = model
        self._device = device
        self._scaling = scaling
        self._sessions: dict[bool, tuple[Model, Session]] = {}  # by whether they take pixels
        self._seconds = 0.0
        self._may_race = device.accelerated

    def run_rows(self, feeds: Feeds) -> Feeds:
        """See `Session.run_rows`."""
        spec = self._model.inputs[0]
        pixels = self._scaling is not None and spec.dtype.kind == "f" and feeds[spec.name].dtype == np.uint8
        is_first = pixels not in self._sessions
        if is_first:
            model = with_image_input(self._model, None, self._scaling) if self._scaling and pixels else self._model
            self._sessions[pixels] = model, Session(model, self._device, announce=True)
        elif self._may_race and self._seconds >= _SECONDS_BEFORE_A_RACE:
            self._may_race = False
            self._sessions[pixels] = self._raced(*self._sessions[pixels], feeds)
        start = time.perf_counter()
        outputs = self._sessions[pixels][1].run_rows(feeds)
        self._seconds += 0 if is_first else time.perf_counter() - start
        return outputs

    def _raced(self, model: Model, plain: Session, feeds: Feeds) -> tuple[Model, Session]:
        others = other_forms(model, self._device, feeds)
        return model, fastest(plain, others, partial(_outputs, feeds), plain.device)


def _outputs(feeds: Feeds, session: Session) -> list[Array]:
    return list(session.run_rows(feeds).values())
