"""The parts of `scripts/benchmark.py`."""

import os

# onnxruntime would report its use. It reads this as it loads, here and in each child process.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
