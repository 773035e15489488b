"""The options of `lrx record`."""

from lrx.cli import options, values
from lrx.cli.command import Command, Option, switch

COMMAND = Command(
    name="record",
    summary="Record statistics of the data, to estimate uncertainty.",
    description="It runs random batches of training data and saves each batch's BatchNorm means and variances, which "
    "are called a draw. `lrx sample` and `lrx bundle` then run an input with several draws, and the more the answers "
    "differ, the less certain the model is. The method is called Monte Carlo batch normalization (MCBN). "
    "With --holdout it also records what tells strange inputs from ordinary ones, and the model needs no BatchNorm.",
    examples=["lrx record model.onnx --data train/ --holdout val/ --batch-size 64"],
    model=options.MODEL,
    groups={
        "What to record": [
            options.data(
                "The training inputs, or at least two batches like them, with no labels needed.", required=True
            ),
            options.HOLDOUT,
            Option(
                "--batch-size",
                int,
                "N",
                "The batch size that was used in training. Smaller batches give more varied statistics.",
                default=32,
            ),
            Option("--draws", int, "N", "How many batches to record.", default=128),
            Option(
                "--augment",
                str,
                "crop,flip",
                "Apply random crops, flips or both to the images, as training did.",
                parse=values.words,
            ),
            switch(
                "--raw",
                "Keep the statistics as they were measured. By default they are adjusted to average to the model's "
                "running statistics, which makes up for missing augmentation.",
            ),
            options.MCBN_LAYERS,
        ],
        **options.DATA_OPTIONS,
        "Running": [options.DEVICE, options.SEED],
        "Output": [options.output("The file to write. By default it is named like model.stats.npz."), options.JSON],
    },
)
