"""A model in, a verified ONNX file out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lrx.core import provenance
from lrx.core.errors import LrxError, first_line
from lrx.core.preprocessing import Preprocessing
from lrx.core.progress import stage
from lrx.core.tasks import Task
from lrx.graph.files import save
from lrx.graph.model import Model
from lrx.pytorch.exporting.inputs.batch_axis import require_independent_rows
from lrx.pytorch.exporting.inputs.examples import choose_example
from lrx.pytorch.exporting.inputs.free_axes import shape_plans
from lrx.pytorch.exporting.inputs.shape_plan import ShapePlan
from lrx.pytorch.exporting.inputs.transformers_inputs import with_processor_inputs
from lrx.pytorch.exporting.metadata import metadata, require_matching_sizes
from lrx.pytorch.exporting.tidying.declared_shapes import declare
from lrx.pytorch.exporting.tidying.layer_names import nodes, unique
from lrx.pytorch.exporting.tidying.weights import tidy
from lrx.pytorch.exporting.tracing.exporters import OPSET, ExportJob, TracedGraph, exporters_for
from lrx.pytorch.exporting.verify import Mismatch, verify_file, verify_recorded
from lrx.pytorch.flat_model import FlatModel, reproducible
from lrx.pytorch.loading.load import load
from lrx.pytorch.loading.torch_model import LoadOptions, TorchModel, TrainingTable
from lrx.pytorch.loading.user_code import user_modules_forgotten


@dataclass(frozen=True)
class InputOptions:
    """What the user said about the model's inputs."""

    example: Any
    shape: Sequence[int] | None
    free_axes: Sequence[int] | None
    fixed_batch: int | None
    table: TrainingTable | None


@dataclass(frozen=True)
class Converted:
    model: Model
    architecture: str
    batchnorms: int
    max_error: float
    assumptions: tuple[str, ...]


class _NoGraph(Mismatch):
    """An exporter gave up."""


def convert(
    model: Any,
    output: Path,
    options: LoadOptions,
    inputs: InputOptions,
    named: Preprocessing,
    task: Task | None,
    seed: int,
    origin: str,
) -> Converted:
    """Must run inside `quiet.exclusive`."""
    with user_modules_forgotten(options.arch), reproducible(seed):
        with stage("Loading the model"):
            source = load(model, options).accepting(named)
        with stage("Running it in PyTorch"), source.stand_ins.refusing_reads():
            example = choose_example(source, inputs.example, inputs.shape, inputs.fixed_batch)
            example = with_processor_inputs(source, example, from_user=inputs.example is not None)
            flat = FlatModel(source.module, list(example.inputs))
            plans = shape_plans(source, flat, example, inputs.free_axes, inputs.fixed_batch)
            require_matching_sizes(named, plans[0])
            require_independent_rows(flat, plans[0], source.architecture)
            if example.outputs:
                verify_recorded(flat, example, source.architecture)
            named, scaling_remarks = _with_tested_scaling(inputs.table, named, task, flat, plans[0])
        jobs = [_job(source, flat, plan) for plan in plans]
        job, written, error = _first_verified(jobs, named, task, output, origin)
    batchnorms = sum(node.op_type == "BatchNormalization" for node in nodes(written.proto.graph))
    remarks = (*source.assumptions, *example.assumptions, *_remarks(job, plans[0], inputs, bool(example.outputs)))
    return Converted(written, source.architecture, batchnorms, error, remarks + scaling_remarks)


def _with_tested_scaling(
    table: TrainingTable | None, named: Preprocessing, task: Task | None, model: FlatModel, plan: ShapePlan
) -> tuple[Preprocessing, tuple[str, ...]]:
    if table is None:
        return named, ()
    from lrx.pytorch.exporting.standardize.choose_scaling import choose_scaling  # with SciPy and the data readers

    return choose_scaling(table, named, task, model, plan)


def _job(source: TorchModel, model: FlatModel, plan: ShapePlan) -> ExportJob:
    inputs = ["input"] if len(plan.traced) == 1 else list(plan.traced)
    taken = set(inputs)
    return ExportJob(source, model, plan, inputs, [unique(name, taken) for name in plan.references[0].outputs])


def _first_verified(
    jobs: list[ExportJob], named: Preprocessing, task: Task | None, output: Path, origin: str
) -> tuple[ExportJob, Model, float]:
    failures: list[Mismatch] = []
    for job in jobs:
        failures.clear()
        for exporter in exporters_for(job.source):
            try:
                model = _graph(exporter, job).with_metadata(
                    metadata(job, named, task) | {provenance.METADATA_KEY: origin}
                )
                return job, model, _save_verified(model, job, output)
            except Mismatch as failure:
                failures.append(failure)
    way_out = "" if isinstance(failures[0], _NoGraph) else _way_out(job)
    raise LrxError(f"{job.source.architecture}: {failures[0]}. Nothing was written.{way_out}") from failures[0]


def _graph(exporter: Callable[[ExportJob], TracedGraph], job: ExportJob) -> Model:
    with stage("Exporting"):
        try:
            proto = tidy(exporter(job))
            declare(proto.graph, job)
        except LrxError as error:
            raise _NoGraph(str(error)) from error
        except Exception as error:
            raise _NoGraph(f"PyTorch could not export it ({first_line(error.__cause__ or error)})") from error
        model = Model.from_proto(proto)
    if model.opset != OPSET:  # a failed conversion only warns
        raise _NoGraph(f"the exporter wrote opset {model.opset} instead of {OPSET}")
    return model


def _save_verified(model: Model, job: ExportJob, output: Path) -> float:
    errors: list[float] = []
    with stage("Verifying against PyTorch"):
        save(model, output, verify=lambda staged: errors.append(verify_file(staged, job)))
    return errors[0]


def _way_out(job: ExportJob) -> str:
    reference = job.plan.references[0]
    again = job.model.run(reference.inputs)
    if not all(again[name].equal(tensor) for name, tensor in reference.outputs.items()):
        return " The model is random even in eval mode: look for F.dropout without training=self.training."
    if job.plan.fixed_batch:
        return ""
    return " If its forward computes with the batch size in Python, add --fixed-batch N."


def _remarks(job: ExportJob, hoped: ShapePlan, inputs: InputOptions, recorded: bool) -> list[str]:
    remarks = ["The model reproduces the outputs in the example."] * recorded
    if job.plan.fixed_batch and not inputs.fixed_batch:
        remarks.append(
            f"The archive fixes the batch size at {job.plan.fixed_batch}. "
            "For a free one, pass dynamic_shapes to torch.export.export, or give lrx the module."
        )
    if hoped.free and inputs.free_axes is None and job.source.program is None:
        names = " and ".join(axis.name for axis in hoped.free)
        remarks.append(
            f"Left {names} free, because the model takes other sizes. --free-axes 0 frees the batch alone."
            if job.plan.free
            else f"Fixed {names} at the example's sizes: PyTorch takes others, but the export did not match there."
        )
    return remarks
