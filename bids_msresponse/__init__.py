"""Learn from routine MRI whether a treatment for multiple sclerosis works."""

import os

# Libraries read these when they are imported. Otherwise onnxruntime stores a device id and reports
# its use, and nipype asks a server, through etelemetry, for its newest version.
os.environ.update(ORT_DISABLE_TELEMETRY="1", NIPYPE_NO_ET="1", NO_ET="1")

__version__ = "0.1.0"
