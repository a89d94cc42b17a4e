"""Operators that run in Python inside a Symbol graph."""
