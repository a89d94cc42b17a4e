import os
import subprocess
import sys

import joblib
import numba
import pytest

from mxrepro.errors import InstallError
from mxrepro.utils import jit, processor, runtime
from tests.helpers import write

_OURS = ("OMP_", "MXNET_", "OPENBLAS_", "CRC32C_")


def python(code, **variables):
    env = {k: v for k, v in os.environ.items() if not k.startswith(_OURS)} | variables
    return subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip()


def test_all_cores_are_used_unless_the_user_says_otherwise():
    code = "import os, mxrepro.utils.runtime as r; r.start(); print(os.environ['OMP_NUM_THREADS'])"
    assert python(code) == str(joblib.cpu_count())
    assert python(code, OMP_NUM_THREADS="7") == "7"


@pytest.mark.parametrize(
    ("flags", "family"),
    [
        ("avx2 fma avx512f avx512bw avx512dq avx512vl", "SkylakeX"),
        ("avx2 fma avx512f", "Haswell"),
        ("sse2 avx", None),
    ],
)
def test_openblas_is_told_the_processors_family(monkeypatch, flags, family):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(processor, "flags", lambda: frozenset(flags.split()))
    runtime.choose_blas_kernels()
    assert os.environ.get("OPENBLAS_CORETYPE") == family
    os.environ["OPENBLAS_CORETYPE"] = "Zen"
    runtime.choose_blas_kernels()
    assert os.environ["OPENBLAS_CORETYPE"] == "Zen"


def test_the_chosen_blas_kernels_multiply_exactly_and_scipy_stats_still_loads():
    """Products of small whole numbers are exact, and NumPy computes integer ones without BLAS."""
    code = """
from mxrepro.utils import runtime; runtime.start()
import mxnet as mx, numpy as np, scipy.stats
from mxrepro.utils.matmul import multiply
rng, wrong = np.random.RandomState(0), 0
for dtype in "fd" * 15:
    m, k, n = rng.randint(1, 200, 3)
    a, b = rng.randint(-9, 9, (m, k)), rng.randint(-9, 9, (k, n))
    x, y = a.astype(dtype), b.astype(dtype)
    by_mxnet = mx.nd.dot(mx.nd.array(x, dtype=dtype), mx.nd.array(y, dtype=dtype)).asnumpy()
    wrong += sum(not np.array_equal(p, a @ b) for p in (x @ y, multiply(x, y), by_mxnet))
print(wrong, scipy.stats.norm.cdf(0))"""
    assert python(code) == "0 0.5"


def test_data_settings_and_scoring_load_without_mxnet_or_a_changed_environment():
    code = """
import os, sys
before = dict(os.environ)
import mxrepro.config, mxrepro.dataset, mxrepro.rpn.rpn, mxrepro.nms.nms, mxrepro.cli.commands
from mxrepro.api import batch, checking, demos, exporting, launching, recipes, reporting, scoring
print('mxnet' in sys.modules, 'cv2' in sys.modules, before == dict(os.environ))"""
    assert python(code) == "False False True"


def test_metrics_need_nothing_else_of_ours():
    code = (
        "import sys, mxrepro.core.metric; print(sorted(m for m in sys.modules if 'mxrepro.' in m))"
    )
    import_hook = "'mxrepro.errors', 'mxrepro.mxnet_import'"
    assert python(code) == f"['mxrepro.core', 'mxrepro.core.metric', {import_hook}]"


@pytest.mark.parametrize(
    ("library", "fix"),
    [
        ("libGL.so.1", "apt install libgl1"),
        ("libcudart.so.11.0", "FLAVOR=cu112"),
        ("libcuda.so.1", "NVIDIA's driver"),
    ],
)
def test_a_missing_system_library_is_named(tmp_path, monkeypatch, library, fix):
    write(tmp_path / "needy.py", f"raise OSError('{library}: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InstallError, match=f"{library}, which is missing; .*{fix}"):
        runtime.require("needy")


def test_python_exits_cleanly_with_an_operator_pending():
    code = """
import mxrepro.operator_py.psroi_pooling, mxnet as mx
x = mx.sym.var("x")
maps = mx.sym.dot(x, x).reshape((1, 4, 1000, 1000))
sizes = dict(spatial_scale=1, output_dim=4, pooled_size=1)
pooled = mx.sym.Custom(maps, mx.sym.var("rois"), op_type="psroi_pooling", **sizes)
executor = pooled.bind(mx.cpu(), {"x": mx.nd.ones((2000, 2000)), "rois": mx.nd.zeros((1, 5))})
executor.forward()"""
    assert python(code, OMP_NUM_THREADS="2") == ""


def test_gluoncv_leaves_pillow_strict():
    code = "from mxrepro.utils import runtime; runtime.gluoncv(); from PIL import ImageFile as f"
    assert python(f"{code}; print(f.LOAD_TRUNCATED_IMAGES)") == "False"


def test_gluoncv_is_imported_beside_pytorch_2(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.4.0'")
    code = "from mxrepro.utils import runtime; runtime.gluoncv(); import torch as t"
    assert python(f"{code}; print(t.__version__)", PYTHONPATH=str(tmp_path)) == "2.4.0"


def test_kernels_run_where_numba_may_write_nothing(monkeypatch):
    """With no cache locator, numba fails as it does in a read-only install with no home."""
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(lambda x: 2 * x)
    assert jit.kernel()(lambda x: 2 * x)(4) == 8
