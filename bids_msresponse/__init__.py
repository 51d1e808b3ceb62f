"""Learn from routine MRI whether a treatment for multiple sclerosis works."""

import os

# onnxruntime reads this when it is imported. Otherwise it stores a device id and reports its use.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = "0.1.0"
