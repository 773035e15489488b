"""A model that is ready to be scored: its task is settled, and a head puts its judged output in standard form."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lrx.core.detectors import LISTED_OUTPUTS
from lrx.core.errors import LrxError
from lrx.core.outputs import OutputSpec, Values
from lrx.core.preprocessing import Preprocessing
from lrx.core.progress import note
from lrx.core.tasks import Task
from lrx.core.tensors import MASK_INPUT, Array, Feeds
from lrx.data.batch import Batch
from lrx.data.dataset import Dataset
from lrx.data.threads import DEPTH
from lrx.evaluate.detectors import detector_outputs
from lrx.evaluate.outputs import describe_output
from lrx.evaluate.shapes import one_input_bytes
from lrx.graph.extraction import extract
from lrx.graph.model import Model
from lrx.graph.quantised import is_quantised
from lrx.passes import bundle
from lrx.passes.head import with_head
from lrx.passes.image_input import PixelScaling
from lrx.runtime.context import Context
from lrx.runtime.devices import Device, choose_device
from lrx.tasks import definition_of
from lrx.tasks.base import TaskDefinition
from lrx.tasks.prediction import PredictionTask

_BATCH_BYTES = {False: 2**22, True: 2**26}  # of input in one batch; on a CPU, small batches stay in its caches
_BATCHES_AHEAD_OF_A_GPU = 16  # they are decoded while its first run searches for kernels


@dataclass(frozen=True)
class EvalModel:
    model: Model  # with its head, if it has a task
    head: str  # the output that is scored: the head's result, or without a task the judged output itself
    output: OutputSpec
    preprocessing: Preprocessing
    pixel_scaling: PixelScaling | None = None  # if batches may hold uint8 pixels, which the graph must then scale

    @property
    def task(self) -> Task | None:
        return self.output.task

    @property
    def definition(self) -> TaskDefinition:
        return definition_of(self.task)

    @property
    def own_outputs(self) -> list[str]:
        """The outputs that the model had before it was given a head, less those that matching boxes has compared."""
        matched = detector_outputs(self.model)[1:] if self.task is Task.DETECTION else ()
        names = [spec.name for spec in self.model.outputs if spec.name not in matched]
        return [name for name in names if self.task is None or name != self.head]

    @cached_property
    def lists_boxes(self) -> bool:
        """Whether the model's own outputs have a row for each box that it found in one image."""
        return self.task is Task.DETECTION and detector_outputs(self.model) == LISTED_OUTPUTS

    @property
    def takes_labels(self) -> bool:
        return self.definition.takes_labels

    @cached_property
    def per_token(self) -> set[str]:
        """The outputs of a text model that have values for each token: those whose second axis is free."""
        if all(spec.name != MASK_INPUT for spec in self.model.inputs):
            return set()
        outputs = [spec for spec in self.model.outputs if spec.name in self.own_outputs]
        names = {spec.name for spec in outputs if (spec.shape or ())[1:2] == (None,)}
        if self.task is Task.TOKENS or (self.task is Task.RAW and self.output.name in names):
            return names | {self.head, self.output.name}
        return names if self.task is None else names - {self.output.name}

    def without_padding(self, name: str, output: Array, inputs: Feeds) -> Array:
        """The output of this name, with zeros at padded positions, whose values mean nothing."""
        if name not in self.per_token or output.shape[:2] != inputs[MASK_INPUT].shape:
            return output
        real = inputs[MASK_INPUT].reshape(output.shape[:2] + (1,) * (output.ndim - 2)) != 0
        return np.where(real, output, output.dtype.type(0))

    def head_only(self) -> Model:
        """The model with `head` as its only output."""
        return extract(self.model, [self.head])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.output.shape

    @property
    def count(self) -> int:
        return self.definition.count(self.output)

    @property
    def assumed(self) -> bool:
        return self.output.assumed

    def edited(self, model: Model) -> "EvalModel":
        """The same for a rewritten version of the model, whose outputs mean what they did."""
        if self.task is None:
            return replace(self, model=model)
        headed, head = with_head(model, self.output, self.preprocessing)
        return replace(self, model=headed, head=head)

    def require_task(self) -> Task:
        if self.task is None:
            choices = "binary or --task regression" if math.prod(self.shape) == 1 else f"with one of {', '.join(Task)}"
            meaning = "looks like features" if self.output.values is Values.FEATURES else "could mean several things"
            raise LrxError(
                f"The model gives {list(self.shape) or 'one number'} for each input, which {meaning}. "
                f"If it is a prediction, add --task {choices}."
            )
        return self.task

    def require_prediction(self) -> PredictionTask:
        """The definition of the task, which must be one that MCBN can give an uncertainty for."""
        definition = definition_of(self.require_task())
        if not isinstance(definition, PredictionTask):
            raise LrxError(f"--task {self.task}: lrx gives no uncertainty for this task. Choose another one.")
        return definition

    def require_labels_for_drop(self, labelled: bool) -> None:
        self.state_assumption()
        if definition_of(self.require_task()).drop_needs_labels and not labelled:
            raise LrxError(f"--max-drop: a {self.task} model's drop is measured on targets, and the data has none.")

    def state_assumption(self) -> None:
        if self.assumed:
            note(f"The outputs are read as the logits of {self.count} classes. If they are not, give --task.")


def refuse_bundle(model: Model) -> None:
    if bundle.METADATA_KEY in model.metadata:
        raise LrxError("The model is a bundle, which is for deployment. Give the model that it was made from.")


def prepare(model: Model, task: str | None, preprocessing: Preprocessing) -> EvalModel:
    refuse_bundle(model)
    output = describe_output(model, task, preprocessing)
    return EvalModel(model, output.name, output, preprocessing).edited(model)


def best_batch_size(model: Model, device: Device, wanted: int | None = None) -> int:
    """The batch size that runs fastest, judging by the size of one input."""
    if wanted is not None and wanted < 1:
        raise LrxError(f"--batch-size {wanted}: expected 1 or more.")
    if wanted is not None:
        return wanted
    each = one_input_bytes(model)
    flat = all(len(spec.shape or ()) < 3 for spec in model.inputs)  # even a tiny image grows into many channels
    narrow_table = flat and each <= 256 and all(len(spec.shape or ()) < 3 for spec in model.outputs)
    on_a_cpu = 32 if each >= 4096 else 4096 if narrow_table else 1024 if flat else 128
    on_a_gpu = 256 if each >= (4096 if flat else 16384) else 1024  # fewer 32×32 images leave a card idle
    most = on_a_gpu if device.accelerated else on_a_cpu
    size = min(2 ** int(math.log2(max(_BATCH_BYTES[device.accelerated] // each, 1))), most)
    return max(size - size % (model.fixed_batch or 1), model.fixed_batch or 1)


def device_for(model: Model, request: str) -> Device:
    device = choose_device(request)
    if device.accelerated and request.lower() == "auto" and is_quantised(model):
        note("The model is quantised, so it runs on the CPU instead. CUDA would compute its int8 layers in float32.")
        return Device()
    return device


def context_for(model: Model, device: str, batch_size: int | None = None, seed: int = 0) -> Context:
    """The context of a command that runs `model`, from the options that the user gave."""
    chosen = device_for(model, device)
    return Context(chosen, best_batch_size(model, chosen, batch_size), seed)


def tracked_batches(data: Dataset, context: Context, title: str, *, in_order: bool = False) -> Iterator[Batch]:
    """The data's batches, behind a progress bar. Texts are batched by length, unless they must be `in_order`."""
    ahead = _BATCHES_AHEAD_OF_A_GPU if context.device.accelerated else DEPTH
    with context.progress.stage(title, data.size) as advance:
        for batch in (data.batches if in_order else data.batches_by_length)(context.batch_size, ahead):
            yield batch
            advance(len(batch))


def require_finite(output: Array, batch_names: tuple[str, ...]) -> Array:
    """`output`, unless the model overflowed: NaN would otherwise pass through argmax as a prediction."""
    bad = ~np.isfinite(output).reshape(len(output), -1).all(axis=1)
    if bad.any():
        raise LrxError(
            f"The model gives NaN or infinity for the input {batch_names[bad.argmax()]}. Check its preprocessing, "
            "and if it runs in fp16, try fp32."
        )
    return output
