import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from lrx.metrics.boxes import match

BOX = [0.1, 0.1, 0.5, 0.5]


def random_boxes(rng, count):
    corners = rng.uniform(0, 0.2, (count, 2))
    sizes = rng.uniform(0.4, 0.7, (count, 2))
    return np.column_stack([corners, corners + sizes, rng.uniform(0.3, 1, count), rng.integers(2, size=count)])


@pytest.mark.parametrize("seed", range(20))
def test_overlapping_boxes_match_themselves_in_any_order(seed):
    rng = np.random.default_rng(seed)
    boxes = random_boxes(rng, 12)
    order = rng.permutation(12)
    found = match(boxes[order], boxes)
    assert (found.lost, found.added, found.confident) == (0, 0, (boxes[:, 4] >= 0.7).sum())
    assert order[found.rows].tolist() == found.reference_rows.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_ious_are_torchvisions(seed):
    rng = np.random.default_rng(seed)
    ours, theirs = random_boxes(rng, 9), random_boxes(rng, 7)
    found = match(ours, theirs)
    expected = box_iou(torch.tensor(ours[:, :4]), torch.tensor(theirs[:, :4]))[found.rows, found.reference_rows]
    assert len(found.ious)
    np.testing.assert_allclose(found.ious, expected)


@pytest.mark.parametrize(
    ("ours", "lost", "added"),
    [
        ([[*BOX, 0.55, 1]], 0, 0),
        ([[*BOX, 0.45, 1]], 1, 0),
        ([[*BOX, 0.9, 2]], 1, 1),
        ([[0.3, 0.1, 0.7, 0.5, 0.9, 1]], 1, 1),
        ([[*BOX, 0.9, 1], [*BOX, 0.8, 1]], 0, 1),
        (np.zeros((0, 6)), 1, 0),
    ],
)
def test_what_is_lost_and_added(ours, lost, added):
    found = match(np.array(ours), np.array([[*BOX, 0.9, 1]]))
    assert (found.lost, found.added) == (lost, added)
