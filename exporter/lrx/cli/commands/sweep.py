"""The options of `lrx sweep`."""

from lrx.cli import options, values
from lrx.cli.command import Command, Option

COMMAND = Command(
    name="sweep",
    summary="Compare size and accuracy at several ranks.",
    description="It helps you to choose --rank for `lrx rewrite`, which replaces each linear layer with two thinner "
    "ones. The rank is the width between the two. The data is read once for all ranks, and no model is written.",
    examples=["lrx sweep model.onnx --ranks 256,128,64 --data val/"],
    model=options.MODEL,
    groups={
        "What to measure": [
            Option("--ranks", str, "256,128,64", "The ranks to try.", required=True, parse=values.whole_numbers),
            options.data("The inputs to measure on.", required=True),
            options.LAYERS,
            options.CALIB,
        ],
        **options.DATA_OPTIONS,
        "Running": [options.DEVICE, options.BATCH_SIZE, options.SEED],
        "Output": [options.REPORT, options.JSON],
    },
)
