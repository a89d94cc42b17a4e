"""Dynamic loss scaling, which keeps small gradients from vanishing in float16."""

import logging

import numpy as np

from mxrepro.core.gradients import Gradients
from mxrepro.errors import NotFiniteError
from mxrepro.structures import Arrays

logger = logging.getLogger(__name__)

FIRST_SCALE = 2**12
MAX_SCALE = 2**24
GROWTH_INTERVAL = 2000


class LossScale:
    """The loss is multiplied by `value`, and the gradients are divided by it.

    In float16, an update whose gradients overflow is skipped, and halves the scale.
    `GROWTH_INTERVAL` updates without an overflow double it. In any other precision it stays 1.
    """

    def __init__(self, precision: str, state: Arrays) -> None:
        self.is_on = precision == "float16"
        saved = state.get("updates:loss_scale", (FIRST_SCALE, 0)) if self.is_on else (1, 0)
        self.value = int(saved[0])
        self._good_updates = int(saved[1])

    def accepts(self, gradients: Gradients) -> bool:
        """Tell whether to make an update from the total of `gradients`, and adjust the scale."""
        if not self.is_on:
            return True
        if gradients.total_is_finite():
            self._good_updates += 1
            if self._good_updates == GROWTH_INTERVAL:
                self.value = min(2 * self.value, MAX_SCALE)
                self._good_updates = 0
            return True
        if self.value == 1:
            raise NotFiniteError(
                "float16 overflows with no loss scaling (try precision float32): a gradient is NaN "
                "or infinite"
            )
        self.value //= 2
        self._good_updates = 0
        logger.info("An update overflowed in float16 and is skipped; loss scale %d", self.value)
        return False

    def state(self) -> Arrays:
        if not self.is_on:
            return {}
        return {"updates:loss_scale": np.array([self.value, self._good_updates], np.int64)}
