"""`mxrepro.train`, `test` and `export`, and the inputs and results of `predict`."""

import json
import pickle

import mxnet as mx
import numpy as np
import pytest
from PIL import Image

import mxrepro
from mxrepro.checkpoint.run_folder import RunFolder
from mxrepro.config import load_config
from mxrepro.errors import MxreproError


class Updates(mx.metric.EvalMetric):
    def update(self, labels, preds):
        self.sum_metric += 1
        self.num_inst = 1


@pytest.fixture(scope="module")
def model(trained):
    return mxrepro.load(RunFolder.of(load_config(trained)).path)


@pytest.fixture
def photo(shapes, tmp_path):
    Image.open(min(shapes.glob("VOC2007/JPEGImages/*"))).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_train_test_and_export_do_what_the_commands_do(recipe, trained, run, photo, tmp_path):
    seen = []
    folder = mxrepro.train(recipe, metrics=[Updates("updates")], callbacks=[seen.append])
    assert [one.metrics["updates"] for one in seen] == [one.batch + 1 for one in seen]
    assert {one.epoch for one in seen} == set(range(load_config(recipe).TRAIN.end_epoch))
    assert "RPNAcc" in seen[0].metrics

    by_command = RunFolder.of(load_config(trained)).path
    found = mxrepro.load(folder).predict(photo)
    assert found.to_dict() == mxrepro.load(by_command).predict(photo).to_dict()
    assert mxrepro.test(folder) == json.loads(run("test", "--cfg", recipe, "--json").out)
    exported = mxrepro.load(mxrepro.export(folder, tmp_path / "out", format="mxnet"))
    assert exported.predict(photo).scores[0] == pytest.approx(found.scores[0], abs=1e-4)
    with pytest.raises(MxreproError, match="onnx"):
        mxrepro.export(folder, tmp_path / "other", format="tflite")


def test_each_kind_of_input_gives_the_same(model, photo):
    expected = model.predict(str(photo)).to_dict()
    assert expected["detections"]
    image = Image.open(photo)
    pixels = np.array(image)
    sources = [photo, photo.read_bytes(), image, image.convert("RGBA"), pixels[..., ::-1]]
    assert [one.to_dict() for one in model.predict(sources)] == [expected] * len(sources)
    assert model.predict(pixels, rgb=True).to_dict() == expected
    assert model.predict(pixels).to_dict() != expected
    assert model.predict([]) == []

    exif = Image.Exif()
    exif[0x0112] = 3
    image.rotate(180).save(photo, exif=exif)
    turned = model.predict([photo.read_bytes(), Image.open(photo)])
    assert [one.to_dict() for one in turned] == [expected] * 2


@pytest.mark.parametrize("source", [None, 3, {}, b"no image", [[1, 2]], Image.new("F", (9, 9))])
def test_a_wrong_input_is_an_error_of_ours(model, source):
    with pytest.raises(MxreproError):
        model.predict(source)


def test_classes_are_chosen_by_name(model, photo):
    everything = model.predict(photo)
    name = everything.names[0]
    kept = [one for one in everything if one["class"] == name]
    assert 0 < len(kept) < len(everything)
    assert list(model.predict(photo, classes=name.upper())) == kept
    with pytest.raises(MxreproError, match=name):
        model.predict(photo, classes=["unicorn"])


def test_a_result_is_a_sequence_that_draws_itself(model, photo, tmp_path):
    found = model.predict(photo)
    assert found[0]["score"] == found.scores[0] and len(found[:2]) == 2
    assert list(pickle.loads(pickle.dumps(found))) == list(found)
    original = np.array(Image.open(photo))
    assert (np.array(found.plot(threshold=1)) == original).all()
    found.save(tmp_path / "drawn.PNG", threshold=0)
    drawn = Image.open(tmp_path / "drawn.PNG")
    assert drawn.format == "PNG" and (np.array(drawn) != original).any()
    assert found._repr_jpeg_().startswith(b"\xff\xd8")
    with pytest.raises(MxreproError, match="the input itself"):
        found.save(photo)
    assert (np.array(Image.open(photo)) == original).all()
