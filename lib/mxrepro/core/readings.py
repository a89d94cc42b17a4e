"""The few numbers of each pass that a log line needs, such as its losses."""

from collections import defaultdict
from collections.abc import Callable

import mxnet as mx
import numpy as np

from mxrepro.utils import runtime

Receiver = Callable[[np.ndarray], None]

# A GPU has the next pass queued while it works on one. More would only hold their inputs there.
_PASSES_AHEAD = 2
_MAX_UNREAD = 512


class Readings:
    """A CPU's numbers are handed over at once. A GPU's stay on it until `flush`."""

    def __init__(self) -> None:
        self._unread: dict[mx.Context, list[tuple[mx.nd.NDArray, Receiver]]] = defaultdict(list)

    def add(self, values: mx.nd.NDArray, receive: Receiver) -> None:
        """Have `receive` called with the (N,) `values`. This waits if the GPU is far behind."""
        unread = self._unread[values.context]
        unread.append((values, receive))
        if not runtime.is_gpu(values.context) or len(unread) >= _MAX_UNREAD:
            self.flush()
        elif len(unread) > _PASSES_AHEAD:
            earlier, _ = unread[-1 - _PASSES_AHEAD]
            earlier.wait_to_read()

    def flush(self) -> None:
        """Wait for all the numbers, and hand them over, with one copy from each device."""
        while self._unread:
            _, unread = self._unread.popitem()
            joined = mx.nd.concat(*(values for values, _ in unread), dim=0).asnumpy()
            start = 0
            for values, receive in unread:
                receive(joined[start : start + values.size])
                start += values.size
