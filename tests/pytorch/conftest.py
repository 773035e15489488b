import pytest

from lrx.pytorch import stages
from lrx.pytorch.exporting.tracing import exporters


@pytest.fixture(params=[exporters.export_with_tracer, exporters.export_with_torch_export])
def each_exporter(request, monkeypatch):
    monkeypatch.setattr(stages, "exporters_for", lambda _: [request.param])
