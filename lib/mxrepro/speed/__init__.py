"""Passes that make a finished graph faster on a CPU, and the fused weight update."""
