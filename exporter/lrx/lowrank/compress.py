"""A model's compression from start to end: choose the layers, plan the ranks, make the factors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.progress import note, track
from lrx.evaluate.shapes import input_bytes
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.lowrank.budget import Budget
from lrx.lowrank.calibration import Calibration
from lrx.lowrank.costs import Pair
from lrx.lowrank.plan import Plan, obstacle, plan_ranks
from lrx.lowrank.refit import refit
from lrx.lowrank.survey import Surveyed, survey, survey_weights
from lrx.lowrank.svd import as_matrix, decompose, projected
from lrx.lowrank.trials import first_token_shares
from lrx.passes.pairs import replace_layers
from lrx.runtime.devices import Device

_SURVEY_BYTES = 2**27  # of inputs: about 220 ImageNet images
_SEARCH_STEPS = 5


@dataclass(frozen=True, eq=False)
class Compressed:
    model: Model
    plan: Plan
    errors: dict[str, float]  # relative, by layer: of the weights, or with calibration of the outputs


@dataclass(frozen=True, eq=False)
class Compressor:
    model: Model
    layers: Sequence[Layer]  # those that may be changed
    calibration: Calibration | None
    device: Device
    force: bool
    seed: int

    def at_ranks(self, layers: Sequence[Layer], wanted: Callable[[Layer], Pair]) -> Compressed:
        return self._apply(plan_ranks(layers, wanted, force=self.force, calibrated=self.calibration is not None))

    def within(self, budget: Budget, fraction: float) -> Compressed:
        plan = budget.plan(self._surveyed, fraction)
        return self._apply(Plan(plan.pairs, self._obstacles | plan.skips))

    def smallest(self, budget: Budget, drop_of: Callable[[Model], float], most: float) -> Compressed:
        """Bisect for the smallest share of the budget whose drop is at most `most`."""
        low, high, best = budget.least(self._surveyed), 1.0, None
        for _ in range(_SEARCH_STEPS):
            fraction = (low + high) / 2
            tried = self.within(budget, fraction)
            drop = drop_of(tried.model)
            note(f"At {fraction:.1%} of the weights, the drop is {drop:.2f}.")
            low, high, best = (low, fraction, tried) if drop <= most else (fraction, high, best)
        if best is None:
            raise LrxError(f"--max-drop {most:g}: even {low:.0%} of the weights loses more. Allow a larger drop.")
        return best

    @cached_property
    def _obstacles(self) -> dict[str, str]:
        found = ((x.name, obstacle(x, force=False, calibrated=self.calibration is not None)) for x in self.layers)
        return {name: reason for name, reason in found if reason}

    @cached_property
    def _shares(self) -> dict[str, float]:
        assert self.calibration is not None
        layers, rng = [layer for layer in self.layers if not layer.obstacle], np.random.default_rng(self.seed)
        return first_token_shares(self.model, layers, self.calibration.batches[0], self.device, rng)

    @cached_property
    def _surveyed(self) -> list[Surveyed]:
        layers = [layer for layer in self.layers if layer.name not in self._obstacles]
        if not layers:
            reasons = "".join(f" {name}: {reason}." for name, reason in list(self._obstacles.items())[:1])
            raise LrxError(f"The model has no layer that can be factorised.{reasons}")
        if self.calibration is None:
            return survey_weights(layers)
        batches = self.calibration.batches
        count = min(max(_SURVEY_BYTES // input_bytes(batches[0]), 1), len(batches))
        return survey(self.model, layers, batches[:count], self._shares, self.device, np.random.default_rng(self.seed))

    def _apply(self, plan: Plan) -> Compressed:
        if not plan.pairs:
            reasons = " ".join(f"{name}: {reason}." for name, reason in list(plan.skips.items())[-3:])
            raise LrxError(
                f"Nothing was rewritten. {reasons or 'The model has no linear layer.'} "
                "A budget considers convolutions too: try --params 0.5 or --macs 0.5, with --calib DATA."
            )
        if self.calibration:
            layers = [x for x in self.layers if x.name in plan.pairs or x.name not in self._obstacles]
            rng = np.random.default_rng(self.seed)
            model, errors = refit(self.model, layers, plan.pairs, self.calibration, self._shares, self.device, rng)
            return Compressed(model, plan, errors)
        factors, errors = [], {}
        for layer in track([layer for layer in self.layers if layer.name in plan.pairs], "Decomposing"):
            pair = plan.pairs[layer.name]
            spectrum = decompose(as_matrix(layer, pair.form), pair.rank)
            factors.append(projected(layer, pair, spectrum))
            errors[layer.name] = spectrum.relative_error(pair.rank)
        return Compressed(replace_layers(self.model, factors), plan, errors)
