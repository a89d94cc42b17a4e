"""Trained networks as files for other programs, and running those files."""
