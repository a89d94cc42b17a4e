"""Errors that a user can fix. The command line prints each as one line."""


class MxreproError(Exception):
    """The message names the file, the value and the fix."""


class ConfigError(MxreproError):
    """A recipe or an override is wrong."""


class DataError(MxreproError):
    """An image, annotation, list or results file is wrong."""


class WeightsError(MxreproError):
    """A weights file is missing or damaged, or does not fit the network."""


class InstallError(MxreproError):
    """A library cannot be loaded."""


class OperatorError(MxreproError, ValueError):
    """An operator was given inputs that it cannot work on."""


class RunError(MxreproError):
    """A run cannot start or go on."""


class NotFiniteError(RunError):
    """The network produced NaN or infinity."""


class StoppedError(RunError):
    """A signal stopped the run after it had saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
