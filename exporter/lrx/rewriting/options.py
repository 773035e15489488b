"""The options of `lrx rewrite` that shape its result, checked against each other."""

from collections.abc import Sequence
from dataclasses import dataclass

from lrx.core.errors import LrxError
from lrx.core.tasks import Choice
from lrx.precision.choices import Precision
from lrx.rewriting.goal import RankGoal


class Optimize(Choice):
    SIZE = "size"
    SPEED = "speed"


@dataclass(frozen=True)
class RewriteOptions:
    goal: RankGoal | None
    precision: Precision | None  # None leaves each layer's as it is
    optimize: Optimize
    layers: Sequence[str]
    force: bool
    mcbn: bool
    mcbn_layers: Sequence[str]
    raw_input: bool = False

    @property
    def max_drop(self) -> float | None:
        return self.goal.value if self.goal and self.goal.option == "max_drop" else None

    @property
    def tags(self) -> list[str]:
        """The parts of the output's default name."""
        speed = self.optimize is Optimize.SPEED and "speed"
        tags = (self.goal and self.goal.tag, speed, self.precision, self.mcbn and "mcbn", self.raw_input and "raw")
        return [str(tag) for tag in tags if tag]

    @property
    def as_keywords(self) -> dict[str, object]:
        return {
            **({self.goal.option: self.goal.value} if self.goal else {}),
            "precision": self.precision,
            "optimize": self.optimize if self.optimize is Optimize.SPEED else None,
            "layers": self.layers,
            "force": self.force,
            "mcbn": self.mcbn,
            "mcbn_layers": self.mcbn_layers,
            "raw_input": self.raw_input,
        }


def require_consistent(options: RewriteOptions, *, calib: bool, data: bool, save_ranks: bool) -> None:
    """The keywords say which of those options were given."""
    goal = options.goal
    if goal is None and options.precision is None:
        if not (options.mcbn or options.raw_input):
            raise LrxError(
                "Say what to rewrite: --precision int8, --max-drop P, --macs F, --params F, --rank K, --ratio R, "
                "--mcbn or --raw-input."
            )
        given = {"--layers": options.layers, "--calib": calib, "--data": data}
        if idle := next((flag for flag, value in given.items() if value), None):
            raise LrxError(f"{idle}: is for compression. Add --precision, --rank or a budget, or leave it out.")
    if goal is None and save_ranks:
        raise LrxError("--save-ranks: is for low-rank pairs. Add --rank or a budget, or leave it out.")
    if options.optimize is Optimize.SPEED and options.max_drop is None:
        raise LrxError("--optimize speed: says what --max-drop searches for. Add --max-drop POINTS, or leave it out.")
    if options.precision is Precision.INT8 and not calib:
        raise LrxError("--precision int8 needs --calib DATA: a few hundred inputs, with no labels needed.")
    if options.precision is Precision.INT8 and options.mcbn:
        raise LrxError("--mcbn: an int8 model has its BatchNorms folded away. Leave out --precision int8 or --mcbn.")
    if options.max_drop is not None and not (data or calib):
        raise LrxError("--max-drop needs --data DATA or --calib DATA to measure the drop on.")
    if goal and goal.is_budget and not calib and not options.force:
        raise LrxError(
            f"{goal.flag} without --calib can wreck a model. Add --calib DATA: a few hundred inputs, with no labels "
            "needed. --force goes ahead with plain SVD."
        )
