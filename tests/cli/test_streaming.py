"""`predict` on videos and on many files."""

import json
import os

import cv2
import numpy as np
import pytest

import mxrepro
from tests.helpers import ROOT, noise, run_for_peak, write

STORED = ROOT / "tests/cli/format1"


def write_video(path, count, size=(64, 48)):
    path.parent.mkdir(exist_ok=True)
    codec = cv2.VideoWriter.fourcc(*("MJPG" if path.suffix == ".avi" else "mp4v"))
    writer = cv2.VideoWriter(str(path), codec, 10, size)
    for number in range(count):
        writer.write(cv2.resize(noise(8, 6, number), size))
    writer.release()
    return path


def frames(path):
    capture = cv2.VideoCapture(str(path))
    return [capture.read()[1] for _ in range(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))]


def lines(folder):
    return [json.loads(line) for line in (folder / "predictions.jsonl").read_text().splitlines()]


def test_each_frame_gives_what_a_picture_would(run, tmp_path):
    video, weights = write_video(tmp_path / "in/clip.mp4", 5), STORED / "m-0001.params"
    for _ in range(2):  # The second time, its own video lies among the inputs.
        flags = "--model", weights, "--threshold=0.1", "--out", video.parent
        assert run("predict", *flags, video.parent).status == 0
    predictor = mxrepro.load(weights)
    assert lines(video.parent) == [
        {"input": str(video), "frame": n, "time": pytest.approx(n / 10)}
        | predictor.predict(frame, 0.1).to_dict()
        for n, frame in enumerate(frames(video))
    ]
    assert np.shape(frames(video.with_name("clip_pred.mp4"))) == (5, 48, 64, 3)


@pytest.mark.parametrize("name", ["clip %d.MOV", os.fsdecode(b"caf\xe9.mp4")])
def test_other_files_go_into_a_folder_by_frame(run, tmp_path, name):
    video, out = write_video(tmp_path / "a.mp4", 3).rename(tmp_path / name), tmp_path / f"to {name}"
    assert run("predict", "--model", STORED / "saliency.params", "--out", out, video).status == 0
    assert sorted(p.name for p in out.glob("*_frames/*")) == [f"00000{n}.png" for n in range(3)]
    assert len([*out.glob("*_pred.mp4")]) == 1


def test_bad_files_are_reported_and_the_rest_go_on(run, tmp_path):
    whole = write_video(tmp_path / "whole.avi", 40)
    cut = write(tmp_path / "cut.avi", whole.read_bytes()[: whole.stat().st_size // 2])
    # FFmpeg would take this list for what it names.
    listing = write(tmp_path / "list.mp4", "ffconcat version 1.0\nfile whole.avi\n")
    files = [write(tmp_path / "empty.mp4", ""), listing, cut, tmp_path / "gone.jpg", whole]
    result = run("predict", "--model", STORED / "yolov3.params", "--out", tmp_path / "out", *files)
    result.fails_with("empty.mp4", "3 more")
    errors = {row["input"]: row["error"] for row in lines(tmp_path / "out") if "error" in row}
    assert [*errors] == [*map(str, files[:4])] and "of its 40 frames" in errors[str(cut)]
    assert sum(row["input"] == str(whole) for row in lines(tmp_path / "out")) == 40


def test_a_users_video_is_not_overwritten(run, tmp_path):
    video, theirs = write_video(tmp_path / "a.mp4", 2), write(tmp_path / "out/a_pred.mp4", "mine")
    flags = "--model", STORED / "yolov3.params", "--out", theirs.parent
    run("predict", *flags, video).fails_with(theirs, "would be overwritten")
    assert theirs.read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["folder", "video"])
def test_memory_stays_flat(run, tmp_path, kind):
    """Ten times the images, which would take 1.4 GB, and in a folder of ever new sizes."""
    flags = "--model", STORED / "m-0001.params", "--format=onnx", "--out", tmp_path / "model"
    assert run("export", *flags).status == 0
    peaks = []
    for count in (150, 1500):
        if kind == "video":
            write_video(tmp_path / f"{count}/a.mp4", count, (640, 480))
        for n in range(count * (kind == "folder")):
            write(tmp_path / f"{count}/{n}.jpg", cv2.resize(noise(8, 6, n), (300 + n % 700, 480)))
        flags = "--model", tmp_path / "model", "--out", tmp_path / "out", tmp_path / str(count)
        peaks.append(run_for_peak("predict", *flags)[1])
        assert len(lines(tmp_path / "out")) == count
    print(f"{kind}: {peaks[0]:.0f} MB for 150 and {peaks[1]:.0f} MB for 1,500")
    assert peaks[1] < peaks[0] + 50


def test_an_interruption_keeps_what_was_done(run, tmp_path, monkeypatch):
    predict, calls = mxrepro.api.Predictor.predict_sample, iter(range(9))

    def stop_at_the_fourth(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return predict(*arguments)

    monkeypatch.setattr(mxrepro.api.Predictor, "predict_sample", stop_at_the_fourth)
    flags = "--model", STORED / "yolov3.params", "--out", tmp_path
    assert run("predict", *flags, write_video(tmp_path / "a.mp4", 9)).status == 130
    assert len(lines(tmp_path)) == len(frames(tmp_path / "a_pred.mp4")) == 3
