"""A digest of a model's weights, which ties a statistics file to the model that it was recorded from."""

import hashlib

import numpy as np

from lrx.graph.editor import GraphEditor
from lrx.graph.layers import find_norms
from lrx.graph.model import Model, stored_tensors
from lrx.passes.norm_inputs import expose_statistics

_FINGERPRINT_KEY = "lrx.fingerprint"  # the digest of the present weights, then the fingerprint to report for them


def fingerprint(model: Model) -> str:
    """A digest of a plain model's weights. It ignores their names and order, and survives `rewrite --mcbn`."""
    digest = _digest(model)
    current, _, original = model.metadata.get(_FINGERPRINT_KEY, "").partition(" ")
    return original if digest == current else digest


def with_fingerprint_of(source: Model, equivalent: Model) -> Model:
    """Give `equivalent`, which computes the same as `source`, the fingerprint of `source` until its weights change."""
    if all(norm.skip_reason for norm in find_norms(source)):  # no statistics can have been recorded from `source`
        return equivalent
    original = fingerprint(source)
    current = _digest(equivalent)
    return equivalent.with_metadata({_FINGERPRINT_KEY: None if current == original else f"{current} {original}"})


def _digest(model: Model) -> str:
    norms = [norm for norm in find_norms(model) if not norm.skip_reason]
    rest = GraphEditor(expose_statistics(model, norms)).finish(prune=True)
    contents = [values for norm in norms for values in norm.parameters[2:]]
    contents += [
        rest.blobs[t.name] if t.name in rest.blobs else rest.values(t) for t in stored_tensors(rest.proto.graph)
    ]
    digests = {
        hashlib.sha256(each.reshape(-1).view(np.uint8).data).digest() for each in contents if each.dtype != object
    }
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()
