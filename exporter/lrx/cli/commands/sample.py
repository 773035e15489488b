"""The options of `lrx sample`."""

from pathlib import Path

from lrx.cli import options
from lrx.cli.command import Command, Option, switch

COMMAND = Command(
    name="sample",
    summary="Predict, with an uncertainty for each input.",
    description="It runs each input several times, each time with the BatchNorm statistics of another batch that "
    "`lrx record` saved, and averages the answers. If the data has labels, it also scores the result beside the "
    "ordinary model's.",
    examples=["lrx sample model.onnx --stats model.stats.npz --data test/ --csv predictions.csv"],
    model=options.MODEL,
    groups={
        "What to run": [
            options.STATS,
            options.data("The inputs to predict.", required=True),
            options.PASSES,
            Option(
                "--method",
                str,
                "NAME",
                "Which statistics the passes use: shared (recorded ones, the same for all inputs), independent "
                "(recorded ones, chosen for each input), sbn (drawn from a distribution fitted to the recorded ones), "
                "fast (a few that stand for all of them; use it with --passes 16) or plain (one pass without sampling, "
                "for any model).",
                default="shared",
            ),
            options.PASS_PRECISION,
            options.COVERAGE,
        ],
        "Rejecting uncertain inputs": [
            options.REJECT_RATE,
            options.REJECT_BY,
            options.HOLDOUT,
            Option(
                "--ood",
                Path,
                "DATA",
                "Out-of-distribution inputs, unlike the training data. lrx measures how well the uncertainty tells "
                "them from --data.",
            ),
        ],
        **options.DATA_OPTIONS,
        "Running": [options.DEVICE, options.BATCH_SIZE, options.SEED],
        "Output": [
            options.output("Write the predictions and uncertainties as arrays in this .npz file."),
            Option("--csv", Path, "OUT.csv", "Write a table with each input's prediction and uncertainty."),
            switch("--keep-samples", "Also put the output of every pass in the .npz file."),
            options.REPORT,
            options.JSON,
        ],
    },
    report_keywords={"pictures": True},
)
