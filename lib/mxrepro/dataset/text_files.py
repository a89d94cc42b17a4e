"""Moved: import these from their own module."""

# ruff: noqa: F401
from mxrepro.dataset.rows import TextFile
