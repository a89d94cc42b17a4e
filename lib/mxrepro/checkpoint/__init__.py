"""Checkpoints and runs: which one is used, how a run resumes, and what it was trained with."""
