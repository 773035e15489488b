"""The two forms in which detectors give their boxes. They are told apart by the names of their outputs."""

from collections.abc import Collection

# As in DETR: logits [N, queries, classes], and boxes [N, queries, 4] as centre and size, in fractions of the image.
QUERY_OUTPUTS = ("logits", "pred_boxes")
# As in torchvision, for one image: the corners [K, 4] in pixels, the classes [K] and the scores [K].
LISTED_OUTPUTS = ("boxes", "labels", "scores")


def box_outputs(names: Collection[str]) -> tuple[str, ...]:
    """Those among a model's output `names` that hold its boxes. There are none if it is no detector."""
    return next((form for form in (QUERY_OUTPUTS, LISTED_OUTPUTS) if set(form) <= set(names)), ())
