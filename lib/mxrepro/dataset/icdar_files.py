"""Moved: import these from their own module."""

# ruff: noqa: F401
from mxrepro.dataset.icdar2015 import DONT_CARE, as_submitted, format_rows, read_results, read_truth
