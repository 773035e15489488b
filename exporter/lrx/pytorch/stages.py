"""The stages of an export, in the order in which `lrx.export` calls them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lrx.core import provenance
from lrx.core.errors import LrxError, first_line
from lrx.core.features import features_named
from lrx.core.files import PathLike
from lrx.core.preprocessing import Preprocessing
from lrx.core.progress import stage
from lrx.core.tasks import Task
from lrx.graph.files import save
from lrx.graph.model import Model
from lrx.graph.names import UniqueNames
from lrx.pytorch.exporting.detectors.cut_detector import CutDetector
from lrx.pytorch.exporting.detectors.detector_graph import joined, with_early_stopping
from lrx.pytorch.exporting.detectors.detector_inputs import detector_plan, require_class_count, require_detector_options
from lrx.pytorch.exporting.detectors.verify_detector import require_running, verify_cut
from lrx.pytorch.exporting.inputs.batch_axis import require_independent_rows
from lrx.pytorch.exporting.inputs.examples import InputOptions, choose_example
from lrx.pytorch.exporting.inputs.free_axes import shape_plans
from lrx.pytorch.exporting.inputs.shape_plan import ShapePlan
from lrx.pytorch.exporting.inputs.transformers_inputs import with_processor_inputs
from lrx.pytorch.exporting.metadata import metadata, require_matching_sizes
from lrx.pytorch.exporting.tidying.constant_folding import with_constants_folded
from lrx.pytorch.exporting.tidying.debug_info import without_debug_info
from lrx.pytorch.exporting.tidying.declared_shapes import with_declared_shapes
from lrx.pytorch.exporting.tidying.layer_names import all_nodes, with_layer_names
from lrx.pytorch.exporting.tidying.weights import with_plain_weights, with_separate_statistics, without_added_biases
from lrx.pytorch.exporting.tracing.exporters import OPSET, Exporter, ExportJob, TracedGraph, exporters_for
from lrx.pytorch.exporting.verify import Mismatch, verify_file, verify_recorded
from lrx.pytorch.flat_model import FlatModel
from lrx.pytorch.loading.hubs.torchvision_detectors import is_detector
from lrx.pytorch.loading.load import load
from lrx.pytorch.loading.torch_model import LoadOptions, TorchModel


@dataclass(frozen=True)
class ChosenInputs:
    model: FlatModel
    plans: Sequence[ShapePlan]  # the one with the most free axes first
    assumptions: tuple[str, ...]


@dataclass(frozen=True)
class Written:
    model: Model
    job: ExportJob
    max_error: float

    @property
    def batchnorms(self) -> int:
        return sum(node.op_type == "BatchNormalization" for node in all_nodes(self.model))


class _NoGraph(Mismatch):
    """An exporter gave up."""


def load_model(model: Any, options: LoadOptions, preprocessing: Preprocessing) -> TorchModel:
    with stage("Loading the model"):
        return load(model, options).accepting(preprocessing)


def choose_inputs(source: TorchModel, options: InputOptions, preprocessing: Preprocessing) -> ChosenInputs:
    """Run the model in PyTorch, to find its input shapes and the outputs that the export must reproduce."""
    with stage("Running it in PyTorch"):
        if is_detector(source.module):
            return _detector_inputs(source, options, preprocessing)
        example = choose_example(source, options.example, options.shape, options.fixed_batch)
        example = with_processor_inputs(source, example, from_user=options.example is not None)
        model = FlatModel(source.module, list(example.inputs), options.output_name)
        plans = shape_plans(source, model, example, options.free_axes, options.fixed_batch)
        _require_output(options.output_name, source, plans[0])
        require_matching_sizes(preprocessing, plans[0])
        require_independent_rows(model, plans[0], source.architecture)
        if not example.outputs:
            return ChosenInputs(model, plans, example.assumptions)
        verify_recorded(model, example, source.architecture)
    return ChosenInputs(model, plans, (*example.assumptions, "The model reproduces the outputs in the example."))


def _detector_inputs(source: TorchModel, options: InputOptions, preprocessing: Preprocessing) -> ChosenInputs:
    require_detector_options(options, preprocessing, source.architecture)
    model = CutDetector(source.module)
    plan = detector_plan(source, model, options.example, options.shape)
    require_class_count(preprocessing, plan)
    remark = "The file takes one image of any size, with pixels from 0 to 1, and resizes and normalises it itself."
    return ChosenInputs(model, [plan], (remark,))


def _require_output(name: str | None, source: TorchModel, plan: ShapePlan) -> None:
    outputs = plan.references[0].outputs
    if name is not None and source.program is not None:
        raise LrxError("--output-name: a torch.export archive keeps the order of its outputs. Export the module.")
    if name is not None and name not in outputs:
        raise LrxError(f"--output-name {name}: the model's outputs are {', '.join(outputs)}. Name one of them.")


def settled(table: PathLike | None, standardized: Preprocessing) -> Preprocessing:
    """What must fit the model's sizes before the training table has shown how its categories become features."""
    if table is None or not _encoding_is_open(standardized):
        return standardized
    return replace(standardized, columns=None, categories=None, mean=None, std=None)


def _encoding_is_open(record: Preprocessing) -> bool:
    return bool(record.categories) and record.columns == features_named(record.columns or (), record.categories).columns


def check_scaling(
    table: PathLike | None, named: Preprocessing, standardized: Preprocessing, task: Task | None, inputs: ChosenInputs
) -> tuple[Preprocessing, tuple[str, ...]]:
    """`standardized`, corrected by running the model on its training table, and what that showed.

    `named` is the preprocessing that the user's options state, which is never corrected.
    """
    if table is None:
        return standardized, ()
    from lrx.pytorch.exporting.standardize.choose_encoding import choose_encoding  # these import SciPy
    from lrx.pytorch.exporting.standardize.choose_scaling import choose_scaling
    from lrx.pytorch.exporting.standardize.training_table import TableModel, TrainingTable

    training = TrainingTable(
        Path(table),
        columns_given=named.named,
        target_given=named.target_std is not None,
        order_given=bool(named.columns),
        ordered=tuple(named.categories or ()),
    )
    with stage("Testing the table's scaling"):
        model = TableModel(inputs.model, inputs.plans[0])
        encoding: list[str] = []
        if _encoding_is_open(standardized):
            standardized, encoding = choose_encoding(training, standardized, task, model)
            require_matching_sizes(standardized, inputs.plans[0])
        stored, scaling = choose_scaling(training, standardized, task, model)
    return stored, (*encoding, *scaling)


def trace(job: ExportJob, exporter: Exporter) -> TracedGraph:
    with stage("Exporting"), _as_exporter_failure():
        traced = exporter(job)
    if traced.model.opset != OPSET:  # a failed conversion only warns
        raise _NoGraph(f"the exporter wrote opset {traced.model.opset} instead of {OPSET}")
    return traced


def tidy(traced: TracedGraph, job: ExportJob) -> Model:
    """The graph with layers that have their PyTorch names and read their weights directly."""
    with stage("Tidying the graph"), _as_exporter_failure():
        model = with_layer_names(traced.model, traced.owners)
        model, tied = with_plain_weights(model, traced.owners)
        model = with_constants_folded(model, keep=tied)
        model = without_added_biases(model, traced.owners)
        model = with_separate_statistics(model)
        model = with_early_stopping(model) if isinstance(job.model, CutDetector) else model
        model = with_declared_shapes(model, job)
        return without_debug_info(model)


def store_metadata(model: Model, job: ExportJob, preprocessing: Preprocessing, task: Task | None, origin: str) -> Model:
    return model.with_metadata(metadata(job, preprocessing, task) | {provenance.METADATA_KEY: origin})


def verify_and_write(model: Model, job: ExportJob, output: Path) -> Written:
    """The file is verified under a temporary name, so `output` is only ever replaced by a correct model."""
    errors: list[float] = []
    with stage("Verifying against PyTorch"):
        if isinstance(job.model, CutDetector):
            errors.append(verify_cut(model, job.plan))
            model = joined(model)
            save(model, output, verify=lambda staged: require_running(staged, job.plan))
        else:
            save(model, output, verify=lambda staged: errors.append(verify_file(staged, job)))
    return Written(model, job, errors[0])


def first_verified(
    attempt: Callable[[ExportJob, Exporter], Written], source: TorchModel, inputs: ChosenInputs
) -> Written:
    """Make the `attempt` with each shape plan and each exporter in turn, until one matches PyTorch."""
    for plan in inputs.plans:
        job = _job(source, inputs.model, plan)
        failures = []
        for exporter in exporters_for(source):
            try:
                return attempt(job, exporter)
            except Mismatch as failure:
                failures.append(failure)
    way_out = "" if isinstance(failures[0], _NoGraph) else _way_out(job)
    raise LrxError(f"{source.architecture}: {failures[0]}. Nothing was written.{way_out}") from failures[0]


def size_assumptions(job: ExportJob, inputs: ChosenInputs, options: InputOptions) -> list[str]:
    """The sizes that ended up fixed or free although the user did not ask for it."""
    if isinstance(job.model, CutDetector):
        return []
    assumptions = []
    if job.plan.fixed_batch and not options.fixed_batch:
        assumptions.append(
            f"The archive fixes the batch size at {job.plan.fixed_batch}. "
            "To allow any batch size, pass dynamic_shapes to torch.export.export, or give lrx the module."
        )
    if inputs.plans[0].free and options.free_axes is None and job.source.program is None:
        names = " and ".join(axis.name for axis in inputs.plans[0].free)
        assumptions.append(
            f"Left {names} free, because the model takes other sizes. To fix all but the batch, add --free-axes 0."
            if job.plan.free
            else f"Fixed {names} at the example's sizes, because the export did not match PyTorch at other sizes."
        )
    return assumptions


def _job(source: TorchModel, model: FlatModel, plan: ShapePlan) -> ExportJob:
    inputs = ["input"] if len(plan.traced) == 1 else list(plan.traced)
    names = UniqueNames(inputs)
    return ExportJob(source, model, plan, inputs, [names.take(name) for name in plan.references[0].outputs])


@contextmanager
def _as_exporter_failure() -> Iterator[None]:
    try:
        yield
    except LrxError as error:
        raise _NoGraph(str(error)) from error
    except Exception as error:
        raise _NoGraph(f"PyTorch could not export it ({first_line(error.__cause__ or error)})") from error


def _way_out(job: ExportJob) -> str:
    reference = job.plan.references[0]
    again = job.model.run(reference.inputs)
    if not all(again[name].equal(tensor) for name, tensor in reference.outputs.items()):
        return " The model is random even in eval mode: look for F.dropout without training=self.training."
    if job.plan.fixed_batch:
        return ""
    return " If its forward computes with the batch size in Python, add --fixed-batch N."
