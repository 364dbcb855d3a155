"""What the benchmark scripts share."""

import os

# Set before any library loads, and inherited by every process that a benchmark starts.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")
