"""The compact form in which trained models are shipped."""

import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pack_model
from mxrepro.checkpoint.compact import read_compact, write_compact
from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.errors import WeightsError
from tests.helpers import ROOT, run_folder


@given(st.integers(0, 1000), st.floats(-8, 4))
def test_a_kernel_is_within_half_a_step_of_its_own_channel(tmp_path_factory, seed, exponent):
    rng = np.random.RandomState(seed)
    kernel = rng.randn(8, 300, 3, 3) * 10 ** rng.uniform(exponent - 3, exponent, (8, 1, 1, 1))
    kernel[0] = 0
    arrays = {"arg:big": kernel.astype("f"), "arg:small": rng.randn(4, 9).astype("f")}
    path = tmp_path_factory.getbasetemp() / "compact.npz"
    write_compact(path, arrays)
    found = read_compact(path)
    assert found.keys() == arrays.keys() and found["arg:big"].dtype == np.float32
    assert (found["arg:small"] == arrays["arg:small"]).all()
    step = np.abs(kernel).max(axis=(1, 2, 3), keepdims=True) / 127
    assert (np.abs(found["arg:big"] - kernel) <= 0.5001 * step).all()
    assert path.stat().st_size < kernel.size + 1000


def test_a_damaged_file_or_a_pickle_is_refused(tmp_path):
    path = tmp_path / "a.npz"
    write_compact(path, {"arg:a": np.random.RandomState(0).randn(200, 200).astype("f")})
    whole = path.read_bytes()
    changed = whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:]
    for content in (b"", whole[:-100], changed, pickle.dumps({})):
        path.write_bytes(content)
        with pytest.raises(WeightsError, match=r"a\.npz: cannot read"):
            read_checkpoint(path)
    np.savez(path, a=np.array([{}], object))
    with pytest.raises(WeightsError, match="cannot read"):
        read_checkpoint(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "no array")
    with pytest.raises(WeightsError, match="cannot read"):
        read_checkpoint(path)


def test_a_packed_run_keeps_its_record_and_what_fine_tuning_needs(trained, tmp_path, capsys):
    out = tmp_path / "my-model.npz"
    assert pack_model.main([str(run_folder(trained)), str(out), "--set=TEST.NMS=0.4"]) == 0
    packed = read_checkpoint(out)
    original = read_checkpoint(run_folder(trained) / "m-0002.params")
    assert packed.arrays.keys() == original.arrays.keys()
    assert packed.record.training_data == original.record.training_data
    assert (packed.record.settings["name"], packed.record.settings["TEST"]["NMS"]) == (
        "my-model",
        0.4,
    )
    assert str(trained.parent) not in str(packed.record) and str(ROOT) not in str(packed.record)
    assert pack_model.main([str(run_folder(trained)), str(out)]) == 1
    assert "give a new file" in capsys.readouterr().err
