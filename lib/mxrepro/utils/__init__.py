"""Helpers that know nothing of any model."""
