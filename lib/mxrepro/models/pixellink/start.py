"""The names by which `model.py` reaches `convert.py` and `suggest.py`."""

from mxrepro.models.pixellink.convert import adopt_authors
from mxrepro.models.pixellink.suggest import learnt_settings as filter_limits
from mxrepro.models.pixellink.suggest import suggest_settings

__all__ = ["adopt_authors", "filter_limits", "suggest_settings"]
