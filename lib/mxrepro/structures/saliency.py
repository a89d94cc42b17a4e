"""What stands out in an image."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class SaliencyMap:
    """`saliency` is (H, W) uint8 at the image's size, as are the `maps` that were asked for."""

    saliency: np.ndarray
    maps: dict[str, np.ndarray] = field(default_factory=dict)

    def above(self, threshold: float) -> "SaliencyMap":
        """Return the map with 0 where it does not exceed `threshold`, a fraction."""
        return SaliencyMap(self.saliency * (self.saliency > 255 * threshold), self.maps)

    def to_dict(self) -> dict[str, Any]:
        return {"salient_share": float((self.saliency > 127).mean())}
