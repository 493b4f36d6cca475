"""The inputs that benchmarks read."""

import os
from pathlib import Path

FACEDETECT_FIELDS = {
    "start_time": "timestamp",
    "request_id": "req_id",
    "upstream_host": "upstream_pod_ip",
    "path": "method_call",
}
FACEDETECT_GROUP = {"backend": "backend-v1,backend-v2"}


def facedetect_window() -> Path | None:
    """Window 13 of the thesis authors' recording, if `CLOUDRUDDER_DATA` has it."""
    data = os.environ.get("CLOUDRUDDER_DATA")
    return Path(data) / "traces" / "facedetect" / "sample13" if data else None
