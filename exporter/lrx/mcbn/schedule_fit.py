"""Fitting one schedule on held-out outputs: first its temperature or noise, and then the scores, which depend on it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.mcbn.chunk import Chunk
from lrx.mcbn.holdout_results import NOVELTY_SCORES, HoldoutFit, surprises
from lrx.mcbn.summariser import Summariser, verdict
from lrx.metrics.rows import per_input
from lrx.metrics.sums import RunningSums
from lrx.tasks.prediction import FEWEST_LABELS, Fitted, Summary

Select = Callable[[Chunk], Array]  # the outputs [N, passes, ...] of one schedule, out of those of several


@dataclass(frozen=True, eq=False)
class Fitter:
    """Gathers what one schedule's temperature, or its noise and spread, are fitted to."""

    summary: Summary
    select: Select
    terms: list[Array] = field(default_factory=list)

    def add(self, chunk: Chunk, labels: Array) -> None:
        self.terms.append(self.summary.definition.fit_terms(self.select(chunk), labels, self.summary.mixing))

    def fitted(self) -> Fitted:
        return self.summary.definition.fit(self.terms) if self.terms else self.summary.fitted


def add_labelled(fitters: Sequence[Fitter], chunks: Iterable[Chunk], title: str) -> None:
    definition = fitters[0].summary.definition
    counts = []
    sums = RunningSums()
    for chunk in chunks:
        if chunk.labels is not None:
            counts.append(definition.count_labels(chunk.labels))
            for fitter in fitters:
                fitter.add(chunk, chunk.labels)
            definition.add_labelled(sums, chunk.outputs[:, 0], chunk.labels)
    definition.accuracy(sums)  # which refuses misnumbered labels
    if counts and sum(counts) < FEWEST_LABELS:
        raise LrxError(
            f"{title}: its {sum(counts)} labels are too few to fit the {definition.fitted_name}, which needs at least "
            f"{FEWEST_LABELS}. Give more held-out data."
        )


def scored_fits(
    fitters: Sequence[Fitter], chunks: Iterable[Chunk], scale: Array | None = None
) -> tuple[list[HoldoutFit], Array | None]:
    """The fits, and the value of `HoldoutResults.distances`. That is `scale` if given, and else the chunks' own."""
    scorers = [_Scorer(fitter) for fitter in fitters]
    parts = []
    for chunk in chunks:
        parts += [] if chunk.distances is None else [chunk.distances]
        for scorer in scorers:
            scorer.add(chunk)
    distances = np.concatenate(parts) if parts else None
    if scale is None and distances is not None:
        scale = np.sort(distances, axis=0)
    return [scorer.fit(distances, scale) for scorer in scorers], scale


class _Scorer:
    """Gathers one schedule's scores. An unsampled schedule counts as one pass whose spread is zero."""

    def __init__(self, fitter: Fitter) -> None:
        self._fitted = fitter.fitted()
        self._select = fitter.select
        self._summary = replace(fitter.summary, sampled=True, fitted=Fitted())
        self._unfitted = Summariser(self._summary)
        # The noise changes no uncertainty, and it may have been fitted on outputs of another size.
        tempered = replace(self._summary, fitted=Fitted(self._fitted.temperature))
        self._tempered = None if tempered.fitted.empty else Summariser(tempered)
        self._uncertainties: defaultdict[str, list[Array]] = defaultdict(list)
        self._nonconformity: list[Array] = []

    def add(self, chunk: Chunk) -> None:
        definition = self._summary.definition
        passes = self._select(chunk)
        results = self._unfitted(passes)
        if chunk.labels is not None and chunk.unsampled is not None:
            rng = np.random.default_rng(chunk.first)
            self._nonconformity.append(
                definition.nonconformity(results, chunk.unsampled, chunk.labels, self._summary, rng)
            )
        results = self._tempered(passes) if self._tempered else results
        for name in definition.uncertainties:
            self._uncertainties[name].append(per_input(results[name]))

    def fit(self, distances: Array | None, scale: Array | None) -> HoldoutFit:
        uncertainties = {name: np.concatenate(parts) for name, parts in self._uncertainties.items()}
        found = surprises(scale, np.sort(uncertainties[self._summary.uncertainties[0]]))
        scores = verdict(replace(self._summary, surprises=found), uncertainties, distances)
        kept = {name: np.sort(values) for name, values in scores.items() if name in (*uncertainties, *NOVELTY_SCORES)}
        nonconformity = np.sort(np.concatenate(self._nonconformity), axis=0) if self._nonconformity else None
        return HoldoutFit(self._fitted, kept, nonconformity)
