"""The engine that trains and tests every model."""
