"""From a plan of ranks to the factors that replace each layer."""

from dataclasses import dataclass

from lrx.algebra.placement import algebra_for, decomposing_work
from lrx.lowrank.job import PairingJob
from lrx.lowrank.plan import RankPlan, skip_reasons, weight_groups
from lrx.lowrank.refit import refit
from lrx.lowrank.svd import as_matrix, decompose, projected
from lrx.passes.pairs import Factors
from lrx.runtime.context import Context


@dataclass(frozen=True, eq=False)
class Fit:
    factors: list[Factors]
    errors: dict[str, float]  # relative, by layer: of the weights, or with calibration of the outputs


def fit_factors(job: PairingJob, plan: RankPlan, context: Context) -> Fit:
    """With calibration the factors are fitted to data, and so are the whole layers that follow them."""
    paired = [layer for layer in job.layers if layer.name in plan.pairs]
    # A pair that several layers share cannot be fitted to the inputs of any one of them.
    by_svd = [layer for layer in paired if layer.shared or job.calibration is None]
    algebra = algebra_for(context, decomposing_work(by_svd))
    factors = []
    errors = {}
    for group in context.progress.track(weight_groups(by_svd), "Decomposing"):
        pairs = {plan.pairs[layer.name] for layer in group}
        spectra = {pair: algebra.run(decompose, as_matrix(group[0], pair.form), pair.rank) for pair in pairs}
        for layer in group:
            pair = plan.pairs[layer.name]
            factors.append(projected(layer, pair, spectra[pair], algebra))
            errors[layer.name] = spectra[pair].relative_error(pair.rank)
    if job.calibration is None:
        return Fit(factors, errors)
    skipped = skip_reasons(job.layers, force=True, calibrated=True)
    free = [layer for layer in job.layers if layer.name not in skipped and not layer.shared]
    refitted, refit_errors = refit(job, free, plan.pairs, factors, context)
    return Fit(factors + refitted, errors | refit_errors)
