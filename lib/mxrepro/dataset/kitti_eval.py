"""Moved: import these from their own module."""

# ruff: noqa: F401
from mxrepro.evaluation.kitti import LEVELS, NEIGHBOURS, heights, precision_curves, within
