"""MAPIE's split conformal prediction with its default scores, from predictions that have been computed already."""

import numpy as np
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


class GivenProbabilities(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.classes_ = np.arange(x.shape[1])
        return self

    def predict_proba(self, x):
        return np.asarray(x, np.float64)

    def predict(self, x):
        return np.argmax(x, axis=1)


class GivenValues(RegressorMixin, BaseEstimator):
    def fit(self, x, y):
        self.n_features_in_ = 1
        return self

    def predict(self, x):
        return x[:, 0].astype(np.float64)


def mapie_sets(held_probs, held_labels, probs, coverage):
    mapie = SplitConformalClassifier(GivenProbabilities().fit(held_probs, held_labels), coverage, prefit=True)
    return mapie.conformalize(held_probs, held_labels).predict_set(probs)[1][:, :, 0]


def mapie_intervals(held_values, held_targets, values, coverage):
    """[2, N]: the low and the high ends. The predicted values are [N, 1]."""
    mapie = SplitConformalRegressor(GivenValues().fit(held_values, held_targets), coverage, prefit=True)
    return mapie.conformalize(held_values, held_targets.astype(np.float64)).predict_interval(values)[1][:, :, 0].T
