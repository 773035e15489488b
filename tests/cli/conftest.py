import shlex
import shutil

import pytest
from typer.testing import CliRunner

from lrx.cli.main import app


@pytest.fixture
def cli(digits):
    """Runs a command line in a folder that holds model.onnx, its statistics and its data."""
    shutil.copy(digits.model, "model.onnx")
    for path in (digits.stats, digits.train, digits.test, digits.odd):
        shutil.copy(path, path.name)
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
