"""Moved: import these from their own module."""

# ruff: noqa: F401
from mxrepro.dataset.kitti import (
    DONT_CARE,
    USUAL_SIZE,
    format_rows,
    read_points,
    read_rows,
    read_scan,
    to_scan,
)
