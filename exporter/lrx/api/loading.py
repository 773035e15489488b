"""What the commands share: finding and opening a model, and opening data for it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from lrx.api.canonical_form import canonical
from lrx.core import provenance, raw_input
from lrx.core.cpus import limit_library_threads
from lrx.core.errors import LrxError
from lrx.core.files import PathLike, writable
from lrx.core.preprocessing import METADATA_KEY, TOKENIZER_KEY, Preprocessing
from lrx.core.progress import note
from lrx.core.raw_input import RawInput
from lrx.core.tensors import SHAPES_KEY
from lrx.data.dataset import Dataset
from lrx.data.labels.encoder import Labels
from lrx.data.options import DataOptions
from lrx.data.preprocessing.input_adapter import InputAdapter
from lrx.data.readers.arrays import as_array
from lrx.data.readers.numpy_files import read_npz
from lrx.data.sources import open_data
from lrx.evaluate.detectors import detector_outputs
from lrx.evaluate.eval_model import EvalModel, prepare
from lrx.evaluate.shapes import example_shapes
from lrx.graph.batch_first import batch_first_arrays, moved_inputs, with_own_inputs
from lrx.graph.files import load, save, side_files
from lrx.graph.layers import Norm, find_norms, inlined
from lrx.graph.model import Model
from lrx.graph.nan_weights import weight_with_nan
from lrx.passes.norm_inputs import restore_statistics
from lrx.runtime.ort_setup import load_error
from lrx.runtime.session import Session


@dataclass(frozen=True)
class LoadedModel:
    path: Path
    model: Model  # plain: an MCBN model has its running statistics back in place; see also `canonical`
    exposed: list[Norm] | None  # the norms whose statistics the file takes as inputs
    preprocessing: Preprocessing
    options: DataOptions
    raw: RawInput | None = None  # the preprocessing that the graph holds; `preprocessing` is then what remains

    def eval_model(self, edited: Model | None = None) -> EvalModel:
        """The model, or an edited version of it, ready to be scored."""
        return self._eval_model if edited is None else self._eval_model.edited(edited)

    @cached_property
    def _eval_model(self) -> EvalModel:
        return prepare(self.model, self.options.task, self.preprocessing)

    def data(
        self, source: object, scored: EvalModel | None = None, *, ood: bool = False, keep_pixels: bool = False
    ) -> Dataset:
        """`source` as this model's inputs. Labels are read only for a model that is `scored` on them."""
        labels = Labels(scored.task, scored.count or None) if scored and scored.task and scored.takes_labels else None
        if moved_inputs(self.model):
            source = _batch_first(source, self.model)
        return open_data(
            source,
            self.model.inputs,
            self.preprocessing,
            self.options,
            labels=labels,
            example_shapes=self.image_sizes,
            ood=ood,
            raw=self.raw,
            keep_pixels=keep_pixels,
        )

    @property
    def image_sizes(self) -> dict[str, list[int]]:
        """The shapes to which images are brought where the model's are free. A detector's images keep their own."""
        return {} if self.raw or detector_outputs(self.model) else example_shapes(self.model)

    def output(self, path: PathLike, *others: object) -> Path:
        """`path`, once it is known to be none of the command's inputs."""
        return writable(path, [self.path, *side_files(self.model), self.options.classes, *others])


def open_model(
    path: PathLike | None,
    options: DataOptions | None = None,
    *,
    prefer_default: bool = False,
    allow_nan: bool = False,
    allow_raw_input: bool = False,
) -> LoadedModel:
    """The model at `path`, or the only one in this folder.

    `allow_nan` is for a command that computes nothing, and `allow_raw_input` for one that takes the model as it is.
    """
    limit_library_threads()
    options = options or DataOptions()
    file = _only_model(prefer_default) if path is None else Path(path)
    model, exposed = restore_statistics(inlined(load(file)))
    if not model.inputs:
        raise LrxError(f"{file}: the model takes no input.")
    if not allow_nan and (damaged := weight_with_nan(model)):
        raise LrxError(
            f"{file}: its weights {damaged} hold NaN, so the model is damaged. Export a checkpoint from before "
            "training diverged."
        )
    model = canonical(model, file)
    if exposed:
        outputs = {norm.output for norm in exposed}
        exposed = [norm for norm in find_norms(model) if norm.output in outputs]
    stored = Preprocessing.from_json(model.metadata.get(METADATA_KEY, "{}"))
    stored = replace(stored, tokenizer=model.metadata.get(TOKENIZER_KEY))
    preprocessing = options.preprocessing(stored)
    if detector_outputs(model):
        preprocessing = preprocessing.without_crop(InputAdapter(model.inputs[0], preprocessing, str(file)).size)
    loaded = LoadedModel(file, model, exposed, preprocessing, options)
    if raw_input.METADATA_KEY not in model.metadata:
        return loaded
    if not allow_raw_input:
        raise LrxError(
            f"{file}: was written with --raw-input, which is for deployment. Give the model that it was made from."
        )
    return _with_raw_input(loaded)


def _with_raw_input(loaded: LoadedModel) -> LoadedModel:
    """Options may repeat the preprocessing that the graph holds, but it is never applied again."""
    model = loaded.model
    raw = RawInput.from_json(model.metadata[raw_input.METADATA_KEY])
    named = loaded.options.preprocessing(raw.preprocessing)
    if named.input_steps() != raw.preprocessing.input_steps():
        raise LrxError(
            f"{loaded.path}: has its preprocessing in its graph, so --normalize, --mean, --std, --resize and "
            "--interpolation cannot change it. Leave them out, or give them to the command that wrote the file."
        )
    spec = model.inputs[0]
    if raw.size and spec.shape:  # made-up inputs get the size that the model runs at
        model = model.with_metadata({SHAPES_KEY: json.dumps({spec.name: [*raw.size, spec.shape[-1]]})})
    return replace(loaded, model=model, preprocessing=replace(raw, preprocessing=named).remaining(), raw=raw)


def write_model(model: Model, path: Path, source: Model, origin: str | None = None) -> None:
    """Save `model` with its `origin`, but only if ONNX Runtime loads the file, as it does `source`."""

    def verify(staged: Path) -> None:
        if problem := load_error(staged):
            try:
                Session(source, optimize=False)
            except LrxError:
                return note("ONNX Runtime cannot load the source model either, so the result was not tried in it.")
            raise LrxError(f"{path}: not written, because ONNX Runtime would not load it: {problem}")
        return None

    save(with_own_inputs(model).with_metadata({provenance.METADATA_KEY: origin}), path, verify)


def require_range(flag: str, value: float | None, least: float, most: float = float("inf")) -> None:
    if value is not None and not least <= value <= most:
        expected = f"{least} or more" if most == float("inf") else f"{least} to {most}"
        raise LrxError(f"{flag} {value}: expected {expected}.")


def _batch_first(source: object, model: Model) -> object:
    """The arrays of `source`, with the batch first in each."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npz":
        return batch_first_arrays(model, read_npz(source))
    if isinstance(source, Mapping):
        return batch_first_arrays(model, {name: as_array(values) for name, values in source.items()})
    if isinstance(source, tuple) and source and isinstance(source[0], Mapping):
        return (_batch_first(source[0], model), *source[1:])
    raise LrxError(
        f"The model's input {moved_inputs(model)[0]} does not have the batch first. Give the data as an .npz or a "
        "dict, with an array for each input, laid out as the model takes it."
    )


def _only_model(prefer_default: bool) -> Path:
    found = sorted(file for file in Path().iterdir() if file.suffix.lower() == ".onnx" and file.is_file())
    if prefer_default and Path("model.onnx") in found:
        found = [Path("model.onnx")]
    if not found:
        raise LrxError("There is no .onnx file in this folder. Name the model, or make one with `lrx export`.")
    if len(found) > 1:
        raise LrxError(f"This folder holds several models. Name one: {', '.join(map(str, found))}.")
    note(f"Using {found[0]}.")
    return found[0]
