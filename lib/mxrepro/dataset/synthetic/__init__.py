"""Generated data sets, for the demos and for tests."""
