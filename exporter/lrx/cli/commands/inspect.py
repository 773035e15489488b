"""The options of `lrx inspect`."""

from lrx.cli import options
from lrx.cli.command import Command

COMMAND = Command(
    name="inspect",
    summary="List a model's layers and what each one costs.",
    description="For each layer it gives the weights, the multiply-accumulate operations (MACs) for one input, and the "
    "break-even rank. `lrx rewrite` replaces a layer with two thinner ones; the rank is the width between them, and "
    "it must be below the break-even rank to save weights.",
    examples=["lrx inspect model.onnx --report layers.html"],
    model=options.MODEL,
    groups={"Output": [options.REPORT, options.JSON]},
    report_keywords={"spectra": True},
)
