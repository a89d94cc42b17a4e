"""Moved: import these from their own module."""

# ruff: noqa: F401
from mxrepro.evaluation.icdar import judge
