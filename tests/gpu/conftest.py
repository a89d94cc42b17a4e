import pytest

from mxrepro.utils import runtime
from tests.gpu import null_cuda


@pytest.fixture(scope="session")
def null_runtime():
    if not null_cuda.is_loaded():
        pytest.skip("needs the null runtime: make test-gpu ARGS=null")


@pytest.fixture(scope="session")
def real_gpu():
    if null_cuda.is_loaded() or not runtime.gpu_count():
        pytest.skip("needs a real GPU")
    return runtime.devices("0")[0]
