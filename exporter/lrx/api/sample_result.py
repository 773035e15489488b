"""What `lrx sample` returns."""

from dataclasses import dataclass
from pathlib import Path

from lrx.core.results import bulky
from lrx.core.tensors import Array, Feeds
from lrx.mcbn.sampled_data import CurvePoint
from lrx.mcbn.scoring import RiskCurve
from lrx.mcbn.thumbnails import Example
from lrx.metrics.conformal import Coverage
from lrx.metrics.quality import Gain, OodScore, Quality


@dataclass(frozen=True)
class SampleResult:
    model: Path
    stats: Path
    holdout: Path | None
    output: Path | None
    csv: Path | None
    task: str
    method: str
    passes: int
    precision: str  # the lowest in which the passes computed
    seed: int
    inputs: int
    device: str
    draws: tuple[int, ...] | None  # the recorded draws that `shared` used, in order
    temperature: float | None  # that divided each pass's logits
    uncertainty: dict[str, float]  # the mean of each kind
    top1: float | None  # these four repeat the first row of `quality`
    top5: float | None
    nll: float | None
    rmse: float | None
    quality: tuple[Quality, ...]
    sampling_gain: Gain | None  # over one pass with a temperature, or a constant deviation, of its own
    risk: tuple[RiskCurve, ...]
    curve: tuple[CurvePoint, ...]
    ood: tuple[OodScore, ...]
    reject_rate: float | None
    reject_by: str | None
    threshold: float | None
    rejected: float | None  # percent of the inputs
    ood_rejected: float | None
    rejected_for: dict[str, int]  # how many inputs each score did most to reject
    coverage: float | None  # that was asked for
    conformal: Coverage | None
    arrays: Feeds = bulky()  # what `output` holds
    scores: Feeds = bulky()  # [inputs] each: those that inputs can be rejected by, and the parts of `combined`
    reasons: tuple[str, ...] = bulky()  # for each input, what it was rejected for
    names: tuple[str, ...] = bulky()
    labels: Array | None = bulky()
    classes: tuple[str, ...] | None = bulky()
    examples: tuple[Example, ...] = bulky()
    strangest: tuple[Example, ...] = bulky()
