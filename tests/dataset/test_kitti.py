import json
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.bbox.box3d import box_corners, inside, paired_iou
from mxrepro.dataset.kitti import Kitti
from mxrepro.dataset.kitti_files import read_camera, read_rows, read_scan
from mxrepro.dataset.rows import TextFile
from mxrepro.errors import DataError
from mxrepro.evaluation.kitti import score_frames
from tests.helpers import write

ROW = "Car 0.25 1 -1.5 10 20 110 80 1.5 1.6 4.0 2.0 1.7 30.0 0.5"
CALIBRATION = """P2: 100 0 50 10 0 100 40 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 -0.5
"""


def rows(text, scored=False):
    return read_rows(TextFile("rows.txt", "rows", text.encode()), scored)


def thing(name="Car", x=0, score="", top=20, hidden=0, alpha=0):
    flat, solid = f"{100 * x} {top} {100 * x + 90} 80", f"1.5 1.6 4 {10 * x} 1.7 30 0"
    return f"{name} 0 {hidden} {alpha} {flat} {solid} {score}\n"


def test_the_known_answers(shared, run):
    folder = shared / "kitti"
    result = run(
        "score",
        "kitti",
        "--truth",
        folder / "val_labels.zip",
        "--results",
        folder / "val_pointgnn_T3_results.zip",
        "--json",
    )
    scores = json.loads(result.out)
    known = {
        ("3d", "R11"): [87.89, 78.34, 77.39],
        ("bev", "R11"): [89.81, 88.31, 87.16],
        ("2d", "R11"): [90.72, 89.92, 89.34],
        ("3d", "R40"): [90.86, 82.30, 77.72],
    }
    for (metric, points), expected in known.items():
        found = [
            100 * scores[f"Car/{metric}/{level}/{points}"] for level in ("easy", "moderate", "hard")
        ]
        assert found == pytest.approx(expected, abs=0.02)
    assert len(scores) == 3 * 4 * 3 * 2 and scores["Cyclist/aos/hard/R11"] == 0


@pytest.mark.parametrize(
    ("truth", "found", "expected"),
    [
        ("", "", {"2d": 1, "3d": 1, "aos": 0.5}),
        ("", thing(x=1, score=2), {"2d": 0.5, "3d": 0.5, "aos": 0.25}),
        ("", thing(score=1), {"2d": 0.5}),
        ("", thing(x=1, score=2, top=45), {"3d": 1}),
        ("", thing("Cyclist", x=1, score=2), {"3d": 1}),
        (thing("Van", x=1), thing(x=1, score=2), {"3d": 1}),
        (thing("Truck", x=1), thing(x=1, score=2), {"3d": 0.5}),
        (thing(x=1, hidden=1), thing(x=1, score=2), {"3d": 1}),
        (
            "DontCare -1 -1 -10 90 0 300 99 -1 -1 -1 -1000 -1000 -1000 -10",
            thing(x=1, score=2),
            {"2d": 1, "bev": 0.5},
        ),
    ],
)
def test_what_counts_beside_a_perfect_detection(truth, found, expected):
    """Fifty frames, each with one easy car that is found with its heading a quarter turn off."""
    truths, results = rows(thing() + truth), rows(thing(score=1, alpha=np.pi / 2) + found, True)
    scores = score_frames([truths] * 50, [results] * 50)
    assert {metric: scores[f"Car/{metric}/easy/R40"] for metric in expected} == pytest.approx(
        expected
    )
    assert scores["Pedestrian/3d/easy/R11"] is None


def test_missing_results_count_as_none_and_are_reported(run, tmp_path):
    with zipfile.ZipFile(tmp_path / "results.zip", "w") as archive:
        for number in range(80):
            write(tmp_path / f"labels/{number:06d}.txt", thing())
            if number % 2:
                archive.writestr(f"data/{number:06d}.txt", thing(score=number, alpha=-10))
    arguments = "score", "kitti", "--truth", tmp_path / "labels", "--results"
    run(*arguments, tmp_path / "results.zip").fails_with("40 of 80 frames", "--image-set")
    listing = write(tmp_path / "val.txt", "".join(f"{number:06d}\n" for number in range(80)))
    result = run(*arguments, tmp_path / "results.zip", "--image-set", listing, "--json")
    scores = json.loads(result.out)
    assert (scores["Car/3d/easy/R40"], scores["Car/aos/easy/R40"]) == (0.5, None)
    assert "40 of 80 frames are missing" in result.err
    run(*arguments, write(tmp_path / "other/999999.txt", "").parent).fails_with(
        "999999.txt", "no label"
    )
    run(*arguments, write(tmp_path / "broken.zip", "text")).fails_with("broken.zip", "not a zip")
    run(*arguments, tmp_path / "labels").fails_with("line 1", "score")


@given(st.integers(0, 999))
def test_overlaps_against_counted_points(seed):
    rng = np.random.RandomState(seed)
    boxes = np.c_[
        rng.uniform(-0.7, 0.7, (2, 3)), rng.uniform(1.5, 3, (2, 3)), rng.uniform(-4, 4, 2)
    ]
    points = rng.uniform((-3, -4, -3), (3, 1, 3), (60_000, 3))
    first, second = (inside(points, box) for box in boxes)
    _, (iou,) = paired_iou(box_corners(boxes[:1]), box_corners(boxes[1:]))
    assert iou == pytest.approx((first & second).sum() / (first | second).sum(), abs=0.03)


@pytest.mark.parametrize(
    "text",
    [
        ROW,
        f"\ufeff{ROW} \r\n\r\n",
        ROW.replace(" ", "\t"),
        ROW.replace(" ", ","),
        ROW.replace(" ", ", "),
        ROW.replace(".", ","),
        ROW.replace(" ", ";").replace(".", ",") + "\n;;;",
        '"' + ROW.replace(" ", '","') + '"',
        '"' + ROW.replace(" ", '","').replace(".", ",") + '"',
        f"Frame 8\ntype truncated occluded alpha\n# a comment\n{ROW}",
    ],
)
def test_rows_as_people_save_them(text):
    found = rows(text)
    assert found.names.tolist() == ["Car"] and found.boxes.tolist() == [
        [2, 1.7, 30, 4, 1.5, 1.6, 0.5]
    ]
    assert found.xyxy.tolist() == [[10, 20, 110, 80]]
    assert (found.truncation, found.occlusion, found.alpha) == (0.25, 1, -1.5)


@pytest.mark.parametrize(
    "text",
    [
        ROW[:-4],
        ROW.replace("30.0", "nan"),
        ROW.replace("Car", "3"),
        f"{ROW}\nsome words",
        f"{ROW}\n" * 2001,
    ],
)
def test_broken_rows(text):
    with pytest.raises(DataError, match=r"rows\.txt, line"):
        rows(text)


@pytest.mark.parametrize(
    ("scan", "calibration", "label", "photo"),
    [
        (
            "training/velodyne/7.bin",
            "training/calib/7.txt",
            "training/label_2/7.txt",
            "training/image_2/7.png",
        ),
        (
            "velodyne/training/velodyne/7.bin",
            "calib/training/calib/7.txt",
            "labels/training/label_2/7.txt",
            "image/training/image_2/7.png",
        ),
        ("Points/7.BIN", "Points/7.TXT", "Labels/7.txt", "Points/7.JPG"),
    ],
)
def test_layouts(tmp_path, scan, calibration, label, photo):
    # Ahead, behind, and beyond the photo's right edge.
    write(
        tmp_path / scan,
        np.array([[10.5, -2, 1, 0.3], [-5, 0, 0, 0], [10.5, -6, 0, 0]], "f").tobytes(),
    )
    write(tmp_path / calibration, CALIBRATION)
    write(tmp_path / label, ROW)
    write(tmp_path / photo, np.zeros((80, 100, 3), np.uint8))
    write(tmp_path / "ImageSets/some.txt", "7\n")
    for name in ("some", "training", str(tmp_path / "ImageSets/some.txt")):
        (sample,) = Kitti(tmp_path, name)
        assert sample.points == pytest.approx(np.array([[2.1, -1, 10, 0.3]]))
        assert (sample.id, sample.camera.size, len(sample.truth)) == ("7", (100, 80), 1)


def test_the_test_list_reads_the_unlabelled_part(generated, tmp_path):
    shutil.copytree(generated / "pointgnn/training/velodyne", tmp_path / "testing/velodyne")
    shutil.copytree(generated / "pointgnn", tmp_path, dirs_exist_ok=True)
    test = Kitti(tmp_path, "test")
    assert (
        Kitti(tmp_path, "train").labelled
        and not test.labelled
        and "testing" in test.source(0).parts
    )
    assert test.evaluate([(0, rows(thing(score=1), True))], tmp_path) == {}
    assert (tmp_path / "results/000006.txt").read_text().split()[0] == "Car"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("R0_rect", "other", "no line 'R0_rect"),
        (" -0.5", "", "give 12 numbers"),
        ("100", "0", "P2 is singular"),
    ],
)
def test_broken_calibrations(tmp_path, old, new, cause):
    with pytest.raises(DataError, match=cause):
        read_camera(write(tmp_path / "7.txt", CALIBRATION.replace(old, new)), (9, 9))


def test_a_calibration_folder_must_hold_the_frame(tmp_path):
    write(tmp_path / "calib/6.txt", CALIBRATION)
    with pytest.raises(DataError, match=r"has no 7\.txt"):
        read_scan(write(tmp_path / "velodyne/7.bin", b""))


def test_kittis_test_list_never_reads_the_training_scans(generated, tmp_path):
    shutil.copytree(generated / "pointgnn", tmp_path, dirs_exist_ok=True)
    listing = write(tmp_path / "ImageSets/test.txt", "000000\n000001\n")
    with pytest.raises(DataError, match="'testing/000000' is missing"):
        Kitti(tmp_path, "test").source(0)
    assert Kitti.survey(tmp_path, 0).sets["test"].name == ""
    write(tmp_path / "testing/velodyne/000000.bin", b"")
    assert "testing" in Kitti(tmp_path, str(listing)).source(0).parts


def test_a_list_picks_the_frames_and_a_class_may_have_no_results(run, tmp_path):
    for number in range(100):
        write(tmp_path / f"labels/{number:06d}.txt", thing() + thing("Cyclist", x=1))
    for number in range(50):
        write(tmp_path / f"found/{number:06d}.txt", thing(score=1))
    listing = write(tmp_path / "val.txt", "\r\n".join(f"{number:06d}" for number in range(50)))
    flags = "--truth", tmp_path / "labels", "--results", tmp_path / "found", "--image-set", listing
    result = run("score", "kitti", *flags)
    table = [line.split() for line in result.out.splitlines()]
    assert ["Car", "3d", *["100.00"] * 6] in table and ["Cyclist", "no", "results"] in table
    assert not result.err
    write(listing, "000001\n000777")
    run("score", "kitti", *flags).fails_with("'000777'", "no label")


@pytest.mark.parametrize("absent", ["-1 -1 -1 -1", "0 0 0 0"])
def test_an_absent_2d_box_is_never_too_small(absent):
    row = f"Car 0 0 0 {absent} 1.5 1.6 4 0 1.7 30 0"
    scores = score_frames([rows(row)] * 50, [rows(f"{row} 1", True)] * 50)
    assert scores["Car/3d/easy/R40"] == 1


def test_only_our_own_unchanged_results_are_deleted(generated, tmp_path):
    train, found = Kitti(generated / "pointgnn", "train"), rows(thing(score=1), True)
    write(tmp_path / "results/notes.txt", "mine")
    train.evaluate([(index, found) for index in range(3)], tmp_path)
    write(tmp_path / "results/000001.txt", "corrected by hand")
    train.evaluate([(0, found)], tmp_path)
    names = sorted(path.name for path in (tmp_path / "results").iterdir())
    assert names == ["000000.txt", "000001.txt", "notes.txt"]
