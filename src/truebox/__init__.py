"""Ship an object detector as fast as it will go, with proof that it still sees the same things."""

import os

__version__ = "0.1.0"

# These libraries report usage unless told otherwise before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")
