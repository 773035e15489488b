"""The options of `lrx bundle`."""

from lrx.cli import options
from lrx.cli.command import Command, Option

COMMAND = Command(
    name="bundle",
    summary="Write one ONNX file that also outputs its uncertainty.",
    description="The file holds the model and what `lrx record` found. It gives the same results as "
    "`lrx sample` with the same options, and runs in ONNX Runtime without lrx.",
    examples=["lrx bundle model.onnx --stats model.stats.npz --method fast --passes 16 --reject-rate 0.05"],
    model=options.MODEL,
    groups={
        "What to bundle": [
            options.STATS,
            options.PASSES,
            Option(
                "--method",
                str,
                "NAME",
                "Which statistics the passes use: shared, sbn, fast or plain, as in `lrx sample`.",
                default="shared",
            ),
            options.PASS_PRECISION,
            options.COVERAGE,
        ],
        "Rejecting uncertain inputs": [options.REJECT_RATE, options.REJECT_BY, options.HOLDOUT],
        **options.DATA_OPTIONS,
        "Running": [options.DEVICE, options.SEED],
        "Output": [
            options.output("The ONNX file to write. By default it is named like model.bundle.onnx."),
            options.RAW_INPUT,
            options.JSON,
        ],
    },
)
