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
from lrx.pytorch.batching import require_independent_rows
from lrx.pytorch.examples import choose_example
from lrx.pytorch.exporters import OPSET, Exported, Job, exporters_for
from lrx.pytorch.forward import Flat, reproducible
from lrx.pytorch.hub_inputs import with_fed_inputs
from lrx.pytorch.interface import declare
from lrx.pytorch.loading import load
from lrx.pytorch.metadata import metadata, require_fit
from lrx.pytorch.names import nodes, unique
from lrx.pytorch.planning import plans_for
from lrx.pytorch.source import Request, Source, Table
from lrx.pytorch.tidy import tidy
from lrx.pytorch.trials import Plan
from lrx.pytorch.usercode import user_modules_forgotten
from lrx.pytorch.verify import Mismatch, verify_file, verify_recorded


@dataclass(frozen=True)
class Inputs:
    """What the user said about the model's inputs."""

    example: Any
    shape: Sequence[int] | None
    free_axes: Sequence[int] | None
    fixed_batch: int | None
    table: Table | None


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
    request: Request,
    inputs: Inputs,
    named: Preprocessing,
    task: Task | None,
    seed: int,
    origin: str,
) -> Converted:
    """Must run inside `quiet.exclusive`."""
    with user_modules_forgotten(request.arch), reproducible(seed):
        with stage("Loading the model"):
            source = load(model, request).accepting(named)
        with stage("Running it in PyTorch"), source.stand_ins.refusing_reads():
            example = choose_example(source, inputs.example, inputs.shape, inputs.fixed_batch)
            example = with_fed_inputs(source, example, from_user=inputs.example is not None)
            flat = Flat(source.module, list(example.inputs))
            plans = plans_for(source, flat, example, inputs.free_axes, inputs.fixed_batch)
            require_fit(named, plans[0])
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
    table: Table | None, named: Preprocessing, task: Task | None, model: Flat, plan: Plan
) -> tuple[Preprocessing, tuple[str, ...]]:
    if table is None:
        return named, ()
    from lrx.pytorch.standardize import tested_scaling  # with SciPy and the data readers

    return tested_scaling(table, named, task, model, plan)


def _job(source: Source, model: Flat, plan: Plan) -> Job:
    inputs = ["input"] if len(plan.traced) == 1 else list(plan.traced)
    taken = set(inputs)
    return Job(source, model, plan, inputs, [unique(name, taken) for name in plan.trials[0].outputs])


def _first_verified(
    jobs: list[Job], named: Preprocessing, task: Task | None, output: Path, origin: str
) -> tuple[Job, Model, float]:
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


def _graph(exporter: Callable[[Job], Exported], job: Job) -> Model:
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


def _save_verified(model: Model, job: Job, output: Path) -> float:
    errors: list[float] = []
    with stage("Verifying against PyTorch"):
        save(model, output, verify=lambda staged: errors.append(verify_file(staged, job)))
    return errors[0]


def _way_out(job: Job) -> str:
    trial = job.plan.trials[0]
    again = job.model.run(trial.inputs)
    if not all(again[name].equal(tensor) for name, tensor in trial.outputs.items()):
        return " The model is random even in eval mode: look for F.dropout without training=self.training."
    if job.plan.fixed_batch:
        return ""
    return " If its forward computes with the batch size in Python, add --fixed-batch N."


def _remarks(job: Job, hoped: Plan, inputs: Inputs, recorded: bool) -> list[str]:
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
