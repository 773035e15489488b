"""The options of `lrx bench`."""

from lrx.cli import options, values
from lrx.cli.command import Command, Option

COMMAND = Command(
    name="bench",
    summary="Measure a model's latency and throughput.",
    description="It runs on random inputs. With --against the two models take turns, so that other load on the machine "
    "affects both alike.",
    examples=["lrx bench small.onnx --against model.onnx --batch-size 1,8"],
    model=options.MODEL,
    groups={
        "What to measure": [
            options.AGAINST,
            Option(
                "--batch-size",
                str,
                "N,..",
                "The batch sizes to time.",
                default="1,8,32",
                parse=values.whole_numbers,
                passed_as="batch_sizes",
            ),
            Option("--seconds", float, "S", "Time each batch size for at least this long.", default=2.0),
        ],
        "Running": [options.DEVICE],
        "Output": [options.JSON],
    },
)
