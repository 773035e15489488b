"""Sessions within the process's CPUs and memory, and with outputs of any layout."""

import os
import subprocess
import sys

import numpy as np
import pytest

from lrx import LrxError
from lrx.runtime.session import Session
from tests.graphs import model, normal


def test_an_allocation_that_fails_is_called_out_of_memory():
    huge = model("g (float[1] x, int64[1] size) => (float[M] y) { y = Expand(x, size) }")
    with pytest.raises(LrxError, match=r"^Out of memory"):
        Session(huge).run({"x": normal(1), "size": np.array([2**55])})


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
@pytest.mark.parametrize(
    "limit",
    ["os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", "import loky; loky.cpu_count = lambda **_: 1"],
    ids=["affinity", "quota"],
)
def test_a_process_with_one_cpu_computes_on_one_thread(limit):
    code = f"""if True:
        import os; {limit}
        import threadpoolctl, lrx.core.cpus, lrx.runtime.ort_setup
        lrx.core.cpus.limit_library_threads()
        import scipy.linalg
        pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        print(lrx.runtime.ort_setup.session_options(True).intra_op_num_threads, max(pools, default=1))"""
    env = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split() == ["1", "1"]


@pytest.mark.parametrize("batch", ["N", 3])
def test_further_outputs_may_have_the_batch_anywhere(batch):
    text = f"""g (float[{batch}, 2, 4] x) => (float[{batch}, 2, 4] y, float[2, {batch}, 4] state, float top) {{
        y = Neg(x)
        state = Transpose<perm = [1, 0, 2]>(x)
        top = ReduceMax<keepdims = 0>(x) }}"""
    x = normal(7, 2, 4)
    outputs = Session(model(text)).run_rows({"x": x})
    np.testing.assert_array_equal(outputs["y"], -x)
    np.testing.assert_array_equal(outputs["state"], x.transpose(1, 0, 2))
    assert outputs["top"].max() == x.max()


def test_the_first_output_must_have_the_batch_first_even_where_sizes_coincide():
    session = Session(model("g (float[N, 3] x) => (float[3, N] y) { y = Transpose(x) }"))
    with pytest.raises(LrxError, match="the batch is not first"):
        session.run_rows({"x": normal(3, 3)})
