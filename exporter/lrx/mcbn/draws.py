"""The sampling methods. Each method chooses which BatchNorm statistics each input is run with."""

from dataclasses import dataclass, field, replace

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tasks import Choice
from lrx.core.tensors import Array
from lrx.mcbn.bank import Bank
from lrx.mcbn.fast_draws import balanced_draws
from lrx.mcbn.holdout_results import DrawSettings
from lrx.mcbn.statistics import Statistics
from lrx.mcbn.templates import Int8Plan
from lrx.precision.choices import INT8

DEFAULT_PASSES = 32
MOST_PASSES = 4096
_PIECE = 2**20  # random numbers at a time


class Method(Choice):
    SHARED = "shared"  # recorded draws, the same for all inputs
    INDEPENDENT = "independent"  # recorded draws, chosen for each input apart
    SBN = "sbn"  # draws from distributions fitted to each channel
    FAST = "fast"  # draws made to stand for the whole bank
    PLAIN = "plain"  # no draws: one pass of the ordinary model


@dataclass(frozen=True, eq=False)
class Schedule:
    """The draws that a command runs, and which input runs under which."""

    method: Method
    passes: int
    bank: Bank
    seed: int
    recorded: Array | None = None  # which recorded draws `bank` holds, if it is a choice among them
    mixing: Array | None = None  # see `lrx.tasks.prediction.Summary`
    whole_bank: bool = False  # whether every input runs under every recorded draw
    int8: Int8Plan | None = None  # if the passes compute in int8
    usual_spread: Array = field(default_factory=lambda: np.ones(1))  # see `Summary`

    @property
    def sampled(self) -> bool:
        return self.method is not Method.PLAIN

    @property
    def lowered_to(self) -> str | None:
        """The precision of the passes, unless it is the model's own."""
        return INT8 if self.int8 else None

    @property
    def settings(self) -> DrawSettings:
        """The key of this schedule's held-out fit. The seed is 0 where it cannot change how scores are distributed."""
        seeded = not self.whole_bank and self.method not in (Method.INDEPENDENT, Method.PLAIN)
        method = Method.SHARED if self.whole_bank else self.method
        return DrawSettings(method, self.passes, self.seed if seeded else 0, self.int8 is not None)

    def table(self, first: int, count: int) -> Array:
        """[count, passes]: the draws for the inputs from number `first` on, however the data is cut into batches."""
        if self.method is not Method.INDEPENDENT:
            return np.tile(np.arange(self.passes), (count, 1))
        draws = len(self.bank)
        rng = np.random.Generator(np.random.PCG64(self.seed).advance(first * draws))
        table = np.empty((count, self.passes), np.int64)
        for rows in np.array_split(table, 1 + count * draws // _PIECE):
            rows[:] = rng.random((len(rows), draws)).argsort(axis=1)[:, : self.passes]
        return table


def pass_counts(passes: int) -> list[int]:
    """1, 2, 4, … and `passes`."""
    return sorted({passes, *(2**power for power in range(passes.bit_length()))})


def choose_draws(statistics: Statistics, method: Method, passes: int, seed: int) -> Schedule:
    bank = statistics.bank
    if method is Method.PLAIN:
        return Schedule(method, 1, Bank.empty(), seed)
    if not bank.norms:
        raise LrxError(
            f"--method {method}: samples BatchNorm layers, and the model has none that can be sampled. "
            "Add --method plain, which gives its uncertainty in one pass."
        )
    fewest = 2 if method is Method.FAST else 1
    if not fewest <= passes <= MOST_PASSES:
        raise LrxError(f"--passes {passes}: expected {fewest} to {MOST_PASSES}.")
    if method is not Method.SBN and passes > len(bank):
        raise LrxError(
            f"--passes {passes}: the statistics hold only {len(bank)} draws. "
            f"Record more with --draws {passes}, or use --method sbn, whose draws are unlimited."
        )
    return replace(_drawn(statistics, method, passes, seed), usual_spread=statistics.influence.spread)


def _drawn(statistics: Statistics, method: Method, passes: int, seed: int) -> Schedule:
    bank = statistics.bank
    rng = np.random.default_rng(seed)
    if method is Method.SHARED:
        chosen = rng.permutation(len(bank))[:passes]
        return Schedule(method, passes, bank.take(chosen), seed, chosen, whole_bank=passes == len(bank))
    if method is Method.SBN:
        return Schedule(method, passes, _fitted_draws(bank, passes, rng), seed)
    if method is Method.FAST:
        made, mixing = balanced_draws(bank, statistics.influence, passes, rng)
        return Schedule(method, passes, made, seed, mixing=mixing)
    return Schedule(method, passes, bank, seed, whole_bank=passes == len(bank))


def _fitted_draws(bank: Bank, count: int, rng: np.random.Generator) -> Bank:
    """Atanov et al. 2018: a normal for each mean and a log-normal for each standard deviation, all independent."""
    if len(bank) < 2:
        raise LrxError("--method sbn: one draw has no spread to fit. Record more with --draws.")
    log_var = np.log(bank.var + bank.epsilon)  # twice the log of the standard deviation
    noise = rng.standard_normal((count, 2, bank.mean.shape[1]))
    mean = bank.mean.mean(axis=0) + noise[:, 0] * bank.mean.std(axis=0)
    var = np.exp(log_var.mean(axis=0) + noise[:, 1] * log_var.std(axis=0)) - bank.epsilon
    return Bank(bank.norms, mean, np.maximum(var, 0))
