"""`make test-gpu`: the tests of mxnet-cu112, on this machine's GPU or else on the null runtime.

The arguments go to pytest. If the first is `measure`, the others go to `measure.py`, which always
runs on the null runtime. So do the tests, if the first is `null`.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from mxrepro.utils import cuda
from tests.gpu import null_cuda


def main(arguments):
    mode = arguments.pop(0) if arguments[:1] in (["measure"], ["null"]) else None
    module = ["tests.gpu.measure"] if mode == "measure" else ["pytest", "-m", "gpu", "tests/gpu"]
    with tempfile.TemporaryDirectory() as folder:
        variables = None
        if mode or not cuda.cards():
            print("Running on the null CUDA runtime, which checks no arithmetic.", file=sys.stderr)
            variables = null_cuda.environment(Path(folder))
        return subprocess.run([sys.executable, "-m", *module, *arguments], env=variables).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
