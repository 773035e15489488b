"""Many ranks from one decomposition and one pass of the data."""

from collections.abc import Iterable, Sequence

from lrx.algebra.placement import algebra_for, decomposing_work
from lrx.core.tasks import Task
from lrx.data.batch import Batch
from lrx.evaluate.eval_model import EvalModel, require_finite
from lrx.evaluate.scores import Tally
from lrx.lowrank.directions import find_directions
from lrx.lowrank.job import PairingJob
from lrx.lowrank.plan import RankPlan
from lrx.lowrank.svd import as_matrix, decompose, projected
from lrx.passes.pairs import Factors
from lrx.passes.variants import side_by_side
from lrx.runtime.context import Context
from lrx.runtime.devices import Device
from lrx.runtime.session import Session


def factor_variants(job: PairingJob, plans: Sequence[RankPlan], context: Context) -> list[list[Factors]]:
    """For each plan, the factors of its pairs. Each of the job's layers is paired in some plan."""
    variants: list[list[Factors]] = [[] for _ in plans]
    if job.calibration:
        for found in find_directions(job, job.layers, job.calibration.batches, context):
            for variant, plan in zip(variants, plans, strict=True):
                variant += [found.factors(plan.pairs[found.layer.name])] if found.layer.name in plan.pairs else []
        return variants
    algebra = algebra_for(context, decomposing_work(job.layers))
    for layer in context.progress.track(job.layers, "Decomposing"):
        pairs = [plan.pairs.get(layer.name) for plan in plans]
        spectrum = algebra.run(decompose, as_matrix(layer), max(pair.rank for pair in pairs if pair))
        for variant, pair in zip(variants, pairs, strict=True):
            variant += [projected(layer, pair, spectrum, algebra)] if pair else []
    return variants


def score_variants(
    eval_model: EvalModel, variants: Sequence[Sequence[Factors]], batches: Iterable[Batch], device: Device
) -> tuple[list[Tally], int]:
    """The tally of the dense model, then of each variant beside it, and the number of inputs."""
    session = Session(side_by_side(eval_model.model, eval_model.head, variants), device, announce=True)
    tallies = [Tally(eval_model.task) for _ in range(len(variants) + 1)]
    inputs = 0
    for batch in batches:
        heads = session.run_rows(batch.inputs).values()
        outputs = [eval_model.without_padding(eval_model.head, head, batch.inputs) for head in heads]
        inputs += len(batch)
        for tally, output in zip(tallies, outputs, strict=True):
            tally.compare(require_finite(output, batch.names), outputs[0])
            if eval_model.task is not Task.DETECTION:  # boxes come in another order
                tally.differ(output, outputs[0])
            if batch.labels is not None:
                tally.score(output, batch.labels)
    return tallies, inputs
