import subprocess
import sys


def test_importing_the_commands_leaves_the_warnings_filters_alone():
    code = """if True:
        import warnings
        warnings.simplefilter("error", UserWarning)
        before = list(warnings.filters)
        from lrx import *
        print(warnings.filters == before)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"
