"""The jobs behind the commands. Importing them does not load MXNet; calling them does."""

from mxrepro.api.predicting import Predictor, load

__all__ = ["Predictor", "load"]
