"""The model that another is compared with: how it reads the data, and how its classes line up."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array, Feeds
from lrx.data.batch import Batch
from lrx.data.labels.class_index import ClassIndex
from lrx.evaluate.eval_model import EvalModel, prepare
from lrx.evaluate.outputs import judged_output
from lrx.evaluate.shapes import example_shapes
from lrx.graph.model import Model


@dataclass(frozen=True, eq=False)
class Reference:
    eval_model: EvalModel
    batches: Iterable[Batch] | None = None  # the same data as the reference reads it, if it reads it another way
    class_order: Array | None = None  # for each class of the model, its place among the reference's classes


def inherited_preprocessing(ours: Preprocessing, theirs: Preprocessing) -> Preprocessing:
    """A reference that stores no preprocessing, such as a file from another exporter, takes the model's."""
    if not theirs.named:
        theirs = replace(ours, target_mean=None, target_std=None).overridden_by(theirs)
    inherited = {name: getattr(theirs, name) or getattr(ours, name) for name in ("classes", "target", "box_scores")}
    return replace(theirs, **inherited)


def prepare_reference(
    ours: EvalModel, model: Model, preprocessing: Preprocessing, paths: tuple[object, object]
) -> Reference:
    """`model`, read with the task of `ours`. `paths` names the two for messages, the reference last."""
    if ours.task is None:
        name = judged_output(model).name
        return Reference(EvalModel(model, name, replace(ours.output, name=name), preprocessing))
    theirs = prepare(model, ours.task, preprocessing)
    return Reference(theirs, class_order=_class_order(ours, theirs, paths))


def same_input_steps(ours: Preprocessing, theirs: Preprocessing) -> bool:
    """Whether two records preprocess inputs alike, whatever they say of labels."""
    return ours.input_steps() == theirs.input_steps()


def can_share_batches(ours: EvalModel, reference: Reference) -> bool:
    """Whether the reference would read the data exactly as the model does."""
    theirs = reference.eval_model
    if reference.class_order is not None or not same_input_steps(ours.preprocessing, theirs.preprocessing):
        return False

    def sizes(model: Model) -> list[object]:
        return sorted(((spec.shape or ())[1:] for spec in model.inputs), key=str)

    examples = [sorted(example_shapes(each.model).values()) for each in (ours, theirs)]
    same_examples = not all(examples) or examples[0] == examples[1]
    same_sizes = sizes(ours.model) == sizes(theirs.model) or any(spec.shape is None for spec in theirs.model.inputs)
    return same_sizes and same_examples


def renamed_for(model: Model, feeds: Feeds) -> Feeds:
    """Another model's feeds as this one's. Inputs are matched by name if they can be, and otherwise in order."""
    names = [spec.name for spec in model.inputs]
    return feeds if set(names) == set(feeds) else dict(zip(names, feeds.values(), strict=True))


def _class_order(model: EvalModel, reference: EvalModel, paths: tuple[object, object]) -> Array | None:
    """Where each of the model's classes is among the reference's, or None if the order is the same."""
    ours = model.preprocessing.classes
    theirs = reference.preprocessing.classes
    if not ours or not theirs or ours == theirs or not model.definition.has_classes:
        return None
    index = ClassIndex(theirs)
    where = f"--against {paths[1]}"
    order = [theirs.index(name) if name in theirs else index.find(name, where) for name in ours if name in index]
    if sorted(order) != list(range(len(theirs))) or len(ours) != len(theirs):
        raise LrxError(
            f"{where}: stores other classes than {paths[0]}. If they are the same classes in the same order, "
            "name them for both with --classes FILE."
        )
    return None if order == sorted(order) else np.array(order)
