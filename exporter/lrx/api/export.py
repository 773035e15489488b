"""`lrx export`: a PyTorch model becomes a verified ONNX file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from lrx.core.errors import LrxError, first_line
from lrx.core.files import PathLike, existing_file, writable
from lrx.core.preprocessing import Preprocessing
from lrx.core.progress import stage
from lrx.core.provenance import origin_of, require_same_origin
from lrx.core.tasks import Task
from lrx.data.labels.class_lists import with_classes
from lrx.data.readers.numpy_files import read_npz
from lrx.data.readers.training_tables import standardization
from lrx.pytorch.isolation import isolated
from lrx.pytorch.loading.file_formats import identify
from lrx.pytorch.loading.hubs.hub_names import hub_name
from lrx.pytorch.loading.user_code import user_modules_forgotten

if TYPE_CHECKING:
    from torch import nn

    from lrx.pytorch.exporting.tracing.exporters import Exporter, ExportJob


@dataclass(frozen=True)
class ExportResult:
    output: Path
    architecture: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: int
    batchnorms: int
    opset: int
    max_error: float  # the largest absolute difference from PyTorch
    assumptions: tuple[str, ...]


def export(
    model: "PathLike | nn.Module",
    output: PathLike | None = None,
    *,
    arch: str | None = None,
    arch_args: Mapping[str, Any] | None = None,
    key: str | None = None,
    input_shape: Sequence[int] | None = None,
    example: PathLike | Mapping[str, ArrayLike] | ArrayLike | None = None,
    free_axes: Sequence[int] | None = None,
    fixed_batch: int | None = None,
    trust: bool = False,
    task: str | None = None,
    output_name: str | None = None,
    normalize: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    resize: int | None = None,
    interpolation: str | None = None,
    classes: PathLike | None = None,
    columns: Sequence[str] | None = None,
    categories: Mapping[str, Sequence[str]] | None = None,
    target: str | None = None,
    target_mean: float | None = None,
    target_std: float | None = None,
    standardize: PathLike | None = None,
    seed: int = 0,
) -> ExportResult:
    """Write `model` as ONNX, with its BatchNorms, layer names and preprocessing, once it matches PyTorch.

    `model` is a file, a Hugging Face folder or name, "timm:NAME" or a module, which is left as it is. `key` chooses
    among the models of a checkpoint. `input_shape` leaves out the batch axis; `free_axes` counts it as axis 0.
    `standardize` is the training table. Its columns are stored, with the scaling under which the model fits it.
    `output_name` puts that output first, which makes it the one that `task` describes.
    `categories` lists the values of categorical columns, in the order of their numbers.
    Without `trust`, no code from the file is run. Calls from several threads take turns.
    """
    _require_sizes(input_shape, example, fixed_batch)
    sources = (*_model_files(model), example, classes, standardize, (arch or "").rpartition(":")[0])
    path = writable(_default_output(model) if output is None else output, sources)
    kind = Task.named(task) if task else None
    named = Preprocessing.of(
        normalize=normalize,
        mean=mean,
        std=std,
        resize=resize,
        interpolation=interpolation,
        columns=columns,
        categories=categories or None,
        target=target,
        target_mean=target_mean,
        target_std=target_std,
    )
    origin = origin_of(
        "export",
        path,
        model=model,
        arch=arch,
        arch_args=arch_args,
        key=key,
        input_shape=input_shape,
        example=example,
        free_axes=free_axes,
        fixed_batch=fixed_batch,
        task=task,
        output_name=output_name,
        standardize=standardize,
        **asdict(named) | {"classes": classes},
    )
    if output is None:
        require_same_origin(path, origin)
    named = with_classes(named, classes)
    arrays = _read_example(Path(example)) if isinstance(example, str | os.PathLike) else example

    with isolated():
        preprocessing = named if standardize is None else _standardized(standardize, named, kind)
        with stage("Starting PyTorch"):
            from lrx.pytorch import stages
            from lrx.pytorch.exporting.inputs.examples import InputOptions
            from lrx.pytorch.flat_model import reproducible
            from lrx.pytorch.loading.torch_model import LoadOptions

        input_options = InputOptions(arrays, input_shape, free_axes, fixed_batch, output_name, kind)
        with user_modules_forgotten(arch), reproducible(seed):
            source = stages.load_model(model, LoadOptions(arch, arch_args or {}, key, trust), preprocessing)
            with source.stand_ins.refusing_reads():
                inputs = stages.choose_inputs(source, input_options, stages.settled(standardize, preprocessing))
                stored, findings = stages.check_scaling(standardize, named, preprocessing, kind, inputs)

            def attempt(job: "ExportJob", exporter: "Exporter") -> stages.Written:
                traced = stages.trace(job, exporter)
                tidied = stages.tidy(traced, job)
                described = stages.store_metadata(tidied, job, stored, kind, origin)
                return stages.verify_and_write(described, job, path)

            written = stages.first_verified(attempt, source, inputs)

    sizes = stages.size_assumptions(written.job, inputs, input_options)
    return ExportResult(
        output=path,
        architecture=source.architecture,
        inputs=tuple(map(str, written.model.inputs)),
        outputs=tuple(map(str, written.model.outputs)),
        weights=written.model.weight_count,
        batchnorms=written.batchnorms,
        opset=written.model.opset,
        max_error=written.max_error,
        assumptions=(*source.assumptions, *inputs.assumptions, *sizes, *findings),
    )


def _require_sizes(input_shape: Sequence[int] | None, example: object, fixed_batch: int | None) -> None:
    if input_shape is not None and example is not None:
        raise LrxError("--input-shape and --example both describe the input. Give one.")
    if input_shape is not None and any(size < 1 for size in input_shape):
        raise LrxError(
            f"--input-shape {','.join(map(str, input_shape))}: expected sizes of 1 or more, without the batch axis. "
            "To let an axis take any size, add --free-axes."
        )
    if fixed_batch is not None and fixed_batch < 1:
        raise LrxError(f"--fixed-batch {fixed_batch}: expected 1 or more.")


def _model_files(model: Any) -> list[Path]:
    """The files that hold `model`. A wrong file is refused here, before the wait for PyTorch."""
    if not isinstance(model, str | os.PathLike) or str(model).startswith("timm:") or hub_name(model):
        return []
    if Path(model).is_dir():
        return [file for file in Path(model).iterdir() if file.suffix != ".onnx"]
    file = existing_file(model)
    identify(file)
    return [file]


def _default_output(model: object) -> str:
    if not isinstance(model, str | os.PathLike):
        return "model.onnx"
    if str(model).startswith("timm:"):
        return f"{Path(str(model).removeprefix('timm:')).name}.onnx"
    if name := hub_name(model):
        return f"{Path(name).name}.onnx"
    path = Path(model)
    return f"{path.resolve().name if path.is_dir() else Path(path.name.removesuffix('.tar')).stem}.onnx"


def _standardized(table: PathLike, named: Preprocessing, task: Task | None) -> Preprocessing:
    fitted = standardization(table, named.target, named.columns, named.categories)
    if task not in (None, Task.REGRESSION):
        fitted = replace(fitted, target_mean=None, target_std=None)
    return fitted.overridden_by(replace(named, categories=None))


def _read_example(path: Path) -> Any:
    if path.suffix.lower() != ".npy":
        return read_npz(path)
    try:
        return np.load(existing_file(path), mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise LrxError(f"{path}: is not a numeric .npy file ({first_line(error)}).") from error
