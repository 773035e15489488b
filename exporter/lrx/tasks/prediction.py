"""What `record`, `sample` and `bundle` ask of a task. Only a task that makes predictions has an uncertainty."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.outputs import OutputSpec
from lrx.core.tensors import Array, Feeds
from lrx.graph.editor import GraphEditor
from lrx.metrics.conformal import Coverage
from lrx.metrics.quality import Quality
from lrx.metrics.rows import per_input
from lrx.metrics.sums import RunningSums
from lrx.metrics.surprise import Surprise
from lrx.tasks.base import TaskDefinition

FEWEST_LABELS = 30  # that anything is fitted on
DISTANCES = ("channels", "features")  # what novelty is made of; see `lrx.passes.novelty`
_MOST_COLUMNS = 100  # for one array in a CSV file; a wider one, such as a depth map, is averaged

Results = dict[str, tuple[gs.Variable, int]]  # each result of a summary and its rank, by name
Columns = dict[str, Iterable[object]]


@dataclass(frozen=True, eq=False)
class Fitted:
    """The parameters of a summary that are fitted on held-out labels."""

    temperature: Array | None = None  # divides each pass's logits
    noise: Array | None = None  # regression: the standard deviation of the observations
    spread: Array | None = None  # regression: the share of the passes' standard deviation that counts beside the noise

    @property
    def empty(self) -> bool:
        return self.temperature is None and self.noise is None


@dataclass(frozen=True, eq=False)
class Baseline:
    """What is fitted for the unsampled model, which MCBN is compared with."""

    temperature: Array | None = None
    constant_std: Array | None = None  # regression: the RMSE of each output


@dataclass(frozen=True, eq=False)
class Summary:
    """How the outputs of many passes are reduced to a prediction and its uncertainty."""

    definition: "PredictionTask"
    rank: int  # of one pass's output, counting the batch axis
    mixing: Array | None = None  # [samples, passes]: turns the passes' logits into more samples of them
    fitted: Fitted = field(default_factory=Fitted)
    reject: tuple[str, float] | None = None  # the name of a score, and the highest value that is accepted
    sampled: bool = True  # or else there is one pass, which has no spread
    usual_spread: Array = field(default_factory=lambda: np.ones(1))  # of the passes' outputs, on training inputs
    conformal: Array | None = None  # the highest nonconformity that a prediction set or an interval admits
    surprises: Mapping[str, Surprise] = field(default_factory=dict)  # of the `DISTANCES` and of the "uncertainty"

    @property
    def uncertainties(self) -> tuple[str, ...]:
        return tuple(name for name in self.definition.uncertainties if self.sampled or name != self.definition.spread)

    @property
    def temperature(self) -> float | None:
        return None if self.fitted.temperature is None else float(self.fitted.temperature)

    @property
    def reject_by(self) -> str | None:
        return self.reject[0] if self.reject else None

    @property
    def threshold(self) -> float | None:
        return self.reject[1] if self.reject else None


class PredictionTask(TaskDefinition, ABC):
    """`passes` is [N, passes, ...], `results` is what `summarise` computes, and `unsampled` is one plain pass."""

    prediction: str  # the result that holds the prediction
    uncertainties: tuple[str, ...]  # the results that say how unsure the model is, the most telling first
    spread: str  # the one among them that comes from the passes disagreeing
    fitted_name: str  # what messages call the fitted parameters
    unfitted_note: str | None = None  # what the user is told when nothing was fitted
    can_mix_passes = False  # whether `summarise` applies `Summary.mixing`
    has_pixels = False  # whether each position after the class axis is summarised apart
    inputs_for_fit = 500  # enough for a temperature within a few percent

    def head_rank(self, spec: OutputSpec) -> int:
        """The rank of what `head` computes, counting the batch axis."""
        return max(len(spec.shape), 1) + 1

    @abstractmethod
    def summarise(self, editor: GraphEditor, passes: gs.Tensor, summary: Summary) -> Results:
        """Add the nodes that reduce the passes."""

    @abstractmethod
    def samples(self, passes: Array, summarise: Callable[[Array], Feeds]) -> Feeds:
        """The arrays [N, passes, ...] that --keep-samples adds."""

    # Fitting on held-out labels

    def labels_for(self, passes: Array, labels: Array) -> Array:
        """The labels of the predictions in `passes` [N, passes, ...]."""
        return labels

    def count_labels(self, labels: Array) -> int:
        return len(labels)

    @abstractmethod
    def fit_terms(self, passes: Array, labels: Array, mixing: Array | None) -> Array:
        """What `fit` and `fit_baseline` need to know of one batch."""

    @abstractmethod
    def fit(self, terms: Sequence[Array]) -> Fitted: ...

    @abstractmethod
    def fit_baseline(self, terms: Sequence[Array]) -> Baseline: ...

    # Prediction sets and intervals; see `lrx.metrics.conformal`

    @abstractmethod
    def nonconformity(
        self, unfitted: Feeds, unsampled: Array, labels: Array, summary: Summary, rng: np.random.Generator
    ) -> Array:
        """[inputs, scores], from the results of a summary without temperature or noise. Each score gets a quantile."""

    @abstractmethod
    def conformal_nodes(
        self, editor: GraphEditor, passes: gs.Tensor, unsampled: gs.Tensor, summary: Summary
    ) -> Results:
        """Add the nodes that give every label whose nonconformity is at most `summary.conformal`."""

    @abstractmethod
    def coverage(self, results: Feeds, labels: Array | None) -> Coverage: ...

    # Scoring and listing the results

    @abstractmethod
    def errors(self, results: Feeds, labels: Array) -> Array:
        """[N]: each input's share of wrong choices, or its mean squared error. NaN for one without labels."""

    @abstractmethod
    def gains(self, results: Feeds, unsampled: Array, labels: Array, baseline: Baseline) -> Array | None:
        """[N]: how much lower each input's NLL is than under the `baseline`, if both were fitted."""

    @abstractmethod
    def add_summarised(self, sums: RunningSums, results: Feeds, labels: Array) -> None:
        """Add a batch of results to the sums that `accuracy` reads."""

    @abstractmethod
    def qualities(self, results: Feeds, unsampled: Array, labels: Array, baseline: Baseline) -> list[Quality]:
        """The scores of MCBN, followed by those of the methods that it must beat."""

    def baseline_uncertainties(self, unsampled: Array) -> Feeds:
        """The uncertainties [N] that need no sampling, by name."""
        return {}

    @abstractmethod
    def result_columns(self, results: Feeds, classes: Sequence[str] | None) -> Columns:
        """The CSV columns that hold each input's prediction and uncertainty."""

    @abstractmethod
    def conformal_columns(self, results: Feeds, classes: Sequence[str] | None) -> Columns: ...

    def label_columns(self, labels: Array) -> Columns:
        return numbered_columns("label", labels)


def mean_over_passes(editor: GraphEditor, x: gs.Tensor) -> gs.Variable:
    return editor.along("ReduceMean", x, [1], keepdims=0)


def numbered_columns(name: str, values: Array) -> Columns:
    """One CSV column for each of an input's values."""
    table = np.reshape(values, (len(values), -1))
    if table.shape[1] > _MOST_COLUMNS:
        return {name: per_input(table)}
    return {name if table.shape[1] == 1 else f"{name}_{index}": column for index, column in enumerate(table.T)}
