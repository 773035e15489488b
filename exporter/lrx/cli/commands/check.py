"""The options of `lrx check`."""

from lrx.cli import options
from lrx.cli.command import Command, Option

COMMAND = Command(
    name="check",
    summary="Measure accuracy, or compare a model with another.",
    description="With labelled data it measures accuracy. With --against it also measures how close the two models' "
    "outputs are, which needs no labels.",
    examples=[
        "lrx check model.onnx --data val/",
        "lrx check small.onnx --against model.onnx --data val/ --max-drop 1",
    ],
    model=options.MODEL,
    groups={
        "What to measure": [
            options.data("The inputs to measure on. Without them, the two models are compared on random noise."),
            options.AGAINST,
            Option(
                "--max-drop",
                float,
                "POINTS",
                "Exit with status 1 if the model is worse than --against by more than this, or if the data is too "
                "little to tell. The unit is percentage points of top-1 accuracy, or of mIoU for segmentation and "
                "multilabel models; for regression it is the percentage by which RMSE rises, for embeddings hundredths "
                "of cosine, for detectors percent of confident boxes, and for raw outputs percent of relative error. "
                "Without labels, the reference's predictions stand in for them.",
            ),
        ],
        **options.DATA_OPTIONS,
        "Running": [
            Option(
                "--precision",
                str,
                "NAME",
                "With fp16, a GPU runs the model on its tensor cores. The reference keeps its own precision.",
            ),
            options.DEVICE,
            options.BATCH_SIZE,
        ],
        "Output": [options.REPORT, options.JSON],
    },
)
