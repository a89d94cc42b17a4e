import json

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from mxrepro.checkpoint.file import RECORD_KEY, Record, read_checkpoint, write_checkpoint
from mxrepro.errors import WeightsError
from mxrepro.utils.params_file import read_params, write_params

ARRAYS = {"arg:w": np.arange(6, dtype=np.float32).reshape(2, 3), "aux:v": np.ones(2, np.float32)}
RECORD = Record(["猫"], {"seed": 1}, 2, 3, 4)
TYPES = st.sampled_from(["f2", "f4", "f8", "u1", "i4", "i8"])


@given(
    st.dictionaries(
        st.text("abc:é", min_size=1),
        npst.arrays(TYPES, npst.array_shapes()),
        min_size=1,
        max_size=4,
    )
)
def test_mxnet_and_we_read_each_others_files(tmp_path_factory, arrays):
    path = tmp_path_factory.mktemp("params") / "a.params"
    write_params(path, arrays)
    theirs = mx.nd.load(str(path))
    mx.nd.save(str(path), theirs)
    for copy in ({k: v.asnumpy() for k, v in theirs.items()}, read_params(path)):
        assert copy.keys() == arrays.keys()
        for key, value in arrays.items():
            np.testing.assert_array_equal(copy[key], value)
            assert copy[key].dtype == value.dtype


def test_every_cut_and_every_changed_byte_is_noticed(tmp_path):
    path = tmp_path / "a.params"
    write_params(path, ARRAYS)
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(WeightsError, match=r"a\.params: cannot read"):
                read_params(path)


def test_a_checkpoint_edited_with_mxnet_keeps_its_record(tmp_path):
    path = tmp_path / "a.params"
    write_checkpoint(path, ARRAYS, RECORD)
    mx.nd.save(str(path), mx.nd.load(str(path)) | {"aux:v": mx.nd.zeros(2)})
    checkpoint = read_checkpoint(path)
    assert checkpoint.record == RECORD and checkpoint.arrays["aux:v"].tolist() == [0, 0]


def test_a_later_format_is_refused(tmp_path):
    write_params(
        tmp_path / "a.params", {RECORD_KEY: np.frombuffer(json.dumps({"format": 2}).encode(), "u1")}
    )
    with pytest.raises(WeightsError, match="format 2; upgrade"):
        read_checkpoint(tmp_path / "a.params")
