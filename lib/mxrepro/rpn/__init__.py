"""Anchors, their targets, and proposals."""
