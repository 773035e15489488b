"""The options of `lrx rewrite`."""

from pathlib import Path

from lrx.cli import options
from lrx.cli.command import Command, Option, switch

COMMAND = Command(
    name="rewrite",
    summary="Make a model smaller and faster, without retraining.",
    description="It replaces a large layer with two thinner ones, called a low-rank pair. The rank is the width "
    "between the two: a lower rank saves more and loses more accuracy. If the result turns out to be badly damaged "
    "on --data or --calib, nothing is written and the exit status is 1.",
    examples=[
        "lrx rewrite model.onnx --max-drop 1 --optimize speed --precision int8 --calib images/",
        "lrx rewrite model.onnx --precision int8 --calib images/",
        "lrx rewrite model.onnx --params 0.5 --calib train.npz --data val.npz",
    ],
    model=options.MODEL,
    groups={
        "How much to compress (give one)": [
            Option("--params", float, "F", "Keep this fraction of the weights, for a smaller file. Needs --calib."),
            Option(
                "--macs",
                float,
                "F",
                "Keep this fraction of the multiply-accumulate operations, for a faster model. Needs --calib.",
            ),
            Option(
                "--max-drop",
                float,
                "POINTS",
                "Find the smallest or fastest model that loses at most this much accuracy. It searches on half of "
                "--data, which needs about 300/POINTS inputs, and confirms on the other half. Needs --calib; without "
                "--data, it estimates the loss on 40% of --calib.",
            ),
            Option("--rank", int, "K", "Give every linear layer this rank."),
            Option("--ratio", float, "R", "Give every linear layer a rank of R times its output features."),
            Option("--load-ranks", Path, "FILE", "Use the ranks in a file that --save-ranks wrote."),
        ],
        "Precision": [
            Option(
                "--precision",
                str,
                "NAME",
                "The lowest precision that a layer may get: int8 for CPUs, fp16 for GPUs, or fp32. It works alone or "
                "with any option above. A layer stays higher where that is faster or much more accurate. int8 needs "
                "--calib. By default the model keeps its own precision.",
            ),
            Option(
                "--optimize",
                str,
                "GOAL",
                "What --max-drop makes least: size (the bytes) or speed (the time measured on --device).",
                default="size",
            ),
        ],
        "Fitting and measuring": [
            options.CALIB,
            options.data("Inputs on which to compare the result with the original. Those fitted on are left out."),
            options.LAYERS,
            switch(
                "--force",
                "Write a model even if it is badly damaged, replace layers even if they would not shrink, and go "
                "ahead without --calib. It does not lift the limit of --max-drop.",
            ),
        ],
        "Uncertainty": [
            switch(
                "--mcbn",
                "Turn each BatchNorm's mean and variance into inputs of the model, so that your own code can feed it "
                "the statistics from `lrx record`. `lrx sample` and `lrx bundle` do not need this.",
            ),
            options.MCBN_LAYERS,
        ],
        **options.DATA_OPTIONS,
        "Running": [options.DEVICE, options.BATCH_SIZE, options.SEED],
        "Output": [
            options.output("The ONNX file to write. By default it is named like model.macs0.5.onnx."),
            options.RAW_INPUT,
            Option("--save-ranks", Path, "FILE", "Also write the chosen ranks as JSON, to edit or to use again."),
            options.REPORT,
            options.JSON,
        ],
    },
    report_keywords={"spectra": True},
)
