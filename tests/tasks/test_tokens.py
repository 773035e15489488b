"""A tagger's drop, on made-up log-probabilities."""

import numpy as np
import pytest

from lrx.core.tasks import Task
from lrx.evaluate.drop import DropMeter
from lrx.evaluate.scores import Tally


def tagged(tags, confidence=0.9):
    """Three classes. Each text is followed by two positions of padding."""
    probs = np.where(tags[..., None] == np.arange(3), confidence, (1 - confidence) / 2)
    return np.pad(np.log(probs), [(0, 0), (0, 2), (0, 0)]).astype(np.float32)


def drop(output, reference, labels=None):
    meter = DropMeter(Task.TOKENS, labels is not None)
    meter.add(output, reference, None if labels is None else np.pad(labels, [(0, 0), (0, 2)]))
    return meter.drop


def entities(output, reference):
    tally = Tally(Task.TOKENS)
    tally.compare(output, reference)
    return tally.closeness.entities


@pytest.mark.parametrize("background", [0, 2])
def test_a_tagger_cannot_hide_lost_entities_among_the_other_positions(background):
    truth = np.full((200, 25), background)
    truth[:, 3] = 1
    forgetful = truth.copy()
    forgetful[::5] = background  # a fifth of the entities, and 0.8% of the positions
    output, reference = tagged(forgetful), tagged(truth)
    assert entities(output, reference) == pytest.approx(80)
    assert drop(output, reference, truth).value == pytest.approx(20)
    assert drop(output, reference).value == pytest.approx(20 * (0.9 - 0.05))
    assert drop(reference, reference).within(0)


def test_changes_that_the_reference_was_unsure_of_still_count_as_positions():
    truth = np.zeros((20, 10), int)
    truth[:, :4] = 1
    changed = truth.copy()
    changed[:, 0] = 2
    assert drop(tagged(changed), tagged(truth, confidence=0.34)).value == pytest.approx(10)


def test_without_a_class_that_holds_most_positions_all_count_alike():
    truth = np.arange(300).reshape(20, 15) % 3
    changed = truth.copy()
    changed[:, 0] = 1
    assert entities(tagged(changed), tagged(truth)) is None
    assert drop(tagged(changed), tagged(truth)).value == pytest.approx(100 / 15)


def test_an_entity_where_the_reference_has_none_is_a_drop():
    nothing = np.zeros((50, 20), int)
    one = nothing.copy()
    one[0, 0] = 1
    assert entities(tagged(one), tagged(nothing)) is None
    assert not drop(tagged(one), tagged(nothing)).within(1)
