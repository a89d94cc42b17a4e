"""Moved: import these from their own module."""

# ruff: noqa: F401
from mxrepro.dataset.saliency import pair_files, score_files
