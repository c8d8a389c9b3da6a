"""Runs the benchmark of many routes, which starts its servers with the code of the speed benchmark."""

import runpy
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "compare"))
runpy.run_module("scale", run_name="__main__", alter_sys=True)
