import json
import zipfile

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.dataset.icdar2015 import (
    Icdar2015,
    count_files,
    format_rows,
    read_results,
    read_truth,
    score_files,
)
from mxrepro.dataset.rows import TextFile
from mxrepro.dataset.synthetic.rendered_words import write_words
from mxrepro.errors import DataError
from mxrepro.evaluation.icdar import match, pool
from mxrepro.structures.text import Quads, Words
from tests.dataset.box_data import recognised
from tests.helpers import noise, save_turned, voc_xml, write

BOX = "10,5,40,5,40,20,10,20"
CORNERS = [[10, 5], [40, 5], [40, 20], [10, 20]]
WORD, IGNORED = f"{BOX},word\n", f"{BOX},###\n"


def text_file(text):
    return TextFile("a.txt", "a", text.encode())


def lay_out(root, files):
    """Write images (None), zips (a dict) and text."""
    for name, content in files.items():
        if isinstance(content, dict):
            with zipfile.ZipFile(write(root / name, b""), "w") as archive:
                for member, text in content.items():
                    archive.writestr(member, text)
        else:
            write(root / name, noise() if content is None else content)
    return root


def quads(*boxes):
    corners = [[[a, b], [c, b], [c, d], [a, d]] for a, b, c, d in boxes]
    return np.array(corners, np.float32).reshape(-1, 4, 2)


def words(cared=(), ignored=()):
    return Words(quads(*cared, *ignored), np.arange(len(cared) + len(ignored)) >= len(cared))


def word_counts(imdb):
    return {name: len(imdb.truth(index).quads) for index, name in enumerate(imdb.ids)}


def test_counts_equal_the_competitions_on_every_picture(shared):
    folder = shared.parent / "reference/icdar2015"
    expected = json.loads((folder / "scores.json").read_text())
    counts = count_files(shared / "icdar2015/gt.zip", folder / "detections.zip")
    assert {name[4:]: list(found) for name, found in counts.items()} == expected["per_image"]
    for key, score in pool(counts.values()).items():
        assert score == pytest.approx(expected[key], abs=1e-9)


def test_a_real_submission_gets_its_known_score(shared, run):
    known = shared.parent / "reference/icdar2015/real_submission_scores.json"
    expected = json.loads(known.read_text())["PixelLink"]
    truth, results = (shared / "icdar2015" / n for n in ("gt.zip", "pixellink_submission.zip"))
    result = run("score", "icdar2015", "--truth", truth, "--results", results, "--json")
    scores = json.loads(result.out)
    assert list(scores) == ["hmean", "precision", "recall"]
    assert scores == pytest.approx({key: expected[key] for key in scores}, abs=1e-9)
    assert "hmean = 0.835181" in result.err


def test_the_official_folders_are_read(shared):
    root = shared / "icdar2015"
    sets = Icdar2015.survey(root, 0).sets
    assert [(len(m.ids), m.name) for m in sets.values()] == [(150, "train"), (50, "test")]
    sample = Icdar2015("test", root)[0]
    assert (sample.id, sample.image.shape) == ("test/img_1", (720, 1280, 3))
    assert sample.truth.quads[0].tolist() == [[933, 255], [954, 255], [956, 277], [936, 277]]
    assert sample.truth.ignored.tolist() == [True] * 8


@pytest.mark.parametrize(
    ("truth", "found", "expected"),
    [
        # The first word takes the first box (IoU 2/3), which alone would suit the second word.
        (words([(0, 0, 10, 1), (4, 0, 14, 1)]), [(2, 0, 12, 1), (0, 0, 10, 1)], (1, 2, 2, 0)),
        (words([(0, 0, 10, 10)]), [(0, 0, 10, 5)], (0, 1, 1, 0)),
        (words([(0, 0, 9, 9)]), [(0, 0, 9, 9)] * 2, (1, 1, 2, 0)),
        (words([(0, 0, 9, 9)], [(0, 0, 9, 5)]), [(0, 0, 9, 9)], (0, 1, 0, 1)),
        (words([], [(0, 0, 5, 9), (5, 0, 10, 9)]), [(0, 0, 10, 9)], (0, 0, 1, 0)),
        (words([(3, 3, 3, 3)], [(0, 0, 9, 9)]), [(3, 3, 3, 3), (1, 1, 5, 1)], (0, 1, 2, 0)),
        (words(), [], (0, 0, 0, 0)),
    ],
)
def test_the_protocols_rules(truth, found, expected):
    assert match(truth, quads(*found)) == expected


def test_crossed_sides_enclose_two_triangles():
    crossed = np.array([[[0, 0], [10, 0], [0, 10], [10, 10]]])  # 50 of the square's 100 pixels.
    assert match(words([(0, 0, 10, 10)]), crossed).matches == 0
    assert match(Words(crossed, np.array([False])), crossed).matches == 1


corner, side = st.integers(0, 6), st.integers(0, 8)
boxes = st.lists(st.builds(lambda x, y, w, h: (x, y, x + w, y + h), corner, corner, side, side))


@given(boxes, boxes, boxes)
def test_matching_agrees_with_counting_pixels(cared, ignored, found):
    def pixels(box):
        return {(x, y) for x in range(box[0], box[2]) for y in range(box[1], box[3])}

    kept = [
        box
        for box in map(pixels, found)
        if not any(2 * len(box & pixels(word)) > len(box) for word in ignored)
    ]
    left = list(kept)
    for word in map(pixels, cared):
        if hits := [box for box in left if 2 * len(box & word) > len(box | word)]:
            left.remove(hits[0])
    expected = (len(kept) - len(left), len(cared), len(kept), len(found) - len(kept))
    assert match(words(cared, ignored), quads(*found)) == expected


@given(st.lists(st.lists(st.floats(-9, 9), min_size=8, max_size=8), max_size=5))
def test_any_corners_are_written_as_rows_that_the_competition_takes(rows):
    text = format_rows(np.array(rows).reshape(-1, 4, 2))
    assert len(read_results(text_file(text))) == len(rows)
    for line, row in zip(text.splitlines(), rows, strict=True):
        values = [int(field) for field in line.split(",")]
        x, y = values[::2], values[1::2]
        assert sum((x[i] - x[i - 1]) * (y[i] + y[i - 1]) for i in range(4)) <= 0
        assert sorted(values) == sorted(map(round, row))


@pytest.mark.parametrize(
    ("text", "ignored"),
    [
        (f"\ufeff{BOX},###\r\n\r\n,,,\r\n", True),
        (BOX.replace(",", ", ") + ', "###"', True),
        (BOX.replace(",", ",0;") + ";###;;", True),
        (BOX.replace(",", "\t") + "\tNew York", False),
        (BOX.replace(",", ".0 ") + " ###", True),
        (f"Shop fronts\nX1,Y1,X2,Y2,X3,Y3,X4,Y4,text\n{BOX},a\n# checked", False),
        (BOX, False),
        (f"{BOX},Latin,###", True),
        (f'{BOX},1,"###"', True),
        (BOX.replace(",", "\t") + "\tNone\t###", True),
        (f"{BOX},Latin,word", False),
        (f"{BOX},Room ###", False),
        (f"{BOX},a,###", False),
        (f"{BOX},####", False),
        (f"{BOX},36,000,000", False),
        (f"{BOX},12 34 56 78", False),
        (f'{BOX},"1,2,3,4"', False),
        ("10,5,10,20,40,20,40,5,anticlockwise", False),
    ],
)
def test_truth_rows_as_people_save_them(text, ignored):
    truth = read_truth(text_file(text))
    assert truth.quads.dtype == np.float32
    assert (truth.quads.tolist(), truth.ignored.tolist()) == ([CORNERS], [ignored])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{WORD}10,5", "line 2: cannot read '10,5'; start it with eight numbers"),
        (f"10,5\n{WORD}", "line 1: cannot read '10,5'"),
        ('38, 43, 920, 215, "Tiredness"', "eight numbers"),
        ("no words here", "eight numbers"),
        (f"nan{BOX[2:]}", "eight numbers"),
        (f"1e9{BOX[2:]}", "1e\\+09 is beyond"),
        (f"{BOX},8,15,8,10,curved", "more than four corners"),
        (f"{BOX},8,15,curved", "more than four corners"),
        ("1,010;5;40;5;40;20;10;20", "'1,010' may mark thousands"),
        ("1.010;5;40;5;40;20;10;20", "'1.010' may mark thousands"),
        (f'"1,010"{BOX[2:]}', "plain digits"),
        (f"#REF!{BOX[2:]}", "eight numbers"),
        (f"x1,x2,x3,x4,y1,y2,y3,y4\n{BOX}", "line 1: the columns are"),
    ],
)
def test_bad_rows_are_named(text, message):
    with pytest.raises(DataError, match=f"^a.txt, .*{message}"):
        read_truth(text_file(text))


def test_a_folder_from_predict_is_scored_and_missing_files_are_told(tmp_path, caplog):
    files = {"gt/gt_a.txt": WORD, "gt/B.TXT": WORD * 2, "gt/readme.txt": "Our signs"}
    files |= {"out/RES_A.txt": f"{BOX},0.9", "out/a.jpg": None, "out/predictions.jsonl": "{}"}
    lay_out(tmp_path, files)
    scores = score_files(tmp_path / "gt", tmp_path / "out")
    assert scores == {"hmean": 0.5, "precision": 1, "recall": 1 / 3}
    assert "1 of 2 images have no results file" in caplog.text


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ({"res_a.txt": "10,5,10,20,40,20,40,5"}, "res_a.txt, line 1: .* anticlockwise"),
        ({"res_b.txt": BOX}, "res_b.txt: .* has no ground truth for this image"),
        ({"1/res_a.txt": BOX, "2/res_a.txt": BOX}, "both for the image 'a'"),
        ({"a.csv": BOX}, "holds no res_"),
    ],
)
def test_bad_submissions_are_refused(tmp_path, results, message):
    lay_out(tmp_path, {"gt.zip": {"gt_a.txt": WORD}, "res.zip": results})
    with pytest.raises(DataError, match=message):
        score_files(tmp_path / "gt.zip", tmp_path / "res.zip")


OFFICIAL = {
    "ch4_training_images/img_1.jpg": None,
    "ch4_training_localization_transcription_gt/gt_img_1.txt": WORD,
    "ch4_test_images/img_1.jpg": None,
}
TEST_TRUTH = {"gt_img_1.txt": WORD * 2, "gt_img_2.txt": WORD}


@pytest.mark.parametrize(
    "truth",
    [
        {"Challenge4_Test_Task1_GT/gt_img_1.txt": WORD * 2},
        {"ch4_test_localization_transcription_gt/test_gts/gt_img_1.txt": WORD * 2},
        {"answers/gt_img_1.txt": WORD * 2},
        {"Challenge4_Test_Task4_GT.zip": TEST_TRUTH},
        {"gt.zip": TEST_TRUTH},
        {"test_gt.zip": {"gt_img_1.txt": ""}, "test_gt/gt_img_1.txt": WORD * 2},
    ],
)
def test_the_test_truth_is_found_under_any_name(tmp_path, truth):
    lay_out(tmp_path, OFFICIAL | truth)
    assert word_counts(Icdar2015("train", tmp_path)) == {"train/img_1": 1}
    assert word_counts(Icdar2015("test", tmp_path)) == {"test/img_1": 2}


def test_one_splits_truth_is_never_lent_to_the_other(tmp_path):
    assert not Icdar2015("test", lay_out(tmp_path / "a", OFFICIAL)).labelled
    files = {"ch4_training_images/img_1.jpg": None, "gt.zip": TEST_TRUTH}
    assert not Icdar2015("train", lay_out(tmp_path / "b", files)).labelled


@pytest.mark.parametrize(
    ("picture", "truth", "image_set", "identifier"),
    [
        ("a b.JPG", "GT_A B.TXT", "train", "a b"),
        ("gt_a.png", "gt_a.txt", "train", "gt_a"),
        ("images/a.jpg", "gt/a.jpg.txt", "train", "a"),
        ("Valid/img/a.jpg", "Valid/ground_truth/a.txt", "val", "val/a"),
        ("images/test/a.jpg", "labels/test/gt_a.txt", "test", "test/a"),
        ("scans/a.jpg", "boxes/gt_a.txt", "train", "scans/a"),
    ],
)
def test_own_layouts(tmp_path, picture, truth, image_set, identifier):
    root = lay_out(tmp_path / "data", {picture: None, truth: WORD})
    assert recognised(root) == "icdar2015"
    listed = write(tmp_path / "list.txt", f"{identifier}\n{picture}\n")
    for name in (image_set, str(listed)):
        assert word_counts(Icdar2015(name, root)) == {identifier: 1}
    assert "is listed again" in Icdar2015(str(listed), root).remarks()[0]


@pytest.mark.parametrize(
    "labels",
    [
        {"a.xml": voc_xml(("cat", (1, 1, 9, 9))), "ImageSets/Main/train.txt": "a\n"},
        {"a.txt": "3 0.5 0.5 0.2 0.2\n"},
        {"a.txt": "3 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5\n"},
        {"label_2/a.txt": "Car 0 0 1.5 10 10 50 50 1.5 1.6 3.9 1 2 20 1.5\n"},
        {"gt/a.png": None},
    ],
)
def test_other_formats_are_not_recognised(tmp_path, labels):
    assert not recognised(lay_out(tmp_path, {"a.jpg": None} | labels), "pixellink")


def test_survey_draws_a_split_of_the_labelled_pictures(tmp_path, caplog):
    files = {f"{n}.png": noise(seed=n) for n in range(6)} | {f"gt_{n}.txt": WORD for n in range(5)}
    train, test = Icdar2015.survey(lay_out(tmp_path, files), 0).sets.values()
    assert (sorted(train.ids + test.ids), len(test.ids)) == (list("01234"), 1)
    assert not train.name and not test.name
    assert "left out 1 images with no ground-truth file" in caplog.text


def test_faults_of_a_set_are_named(tmp_path):
    files = {"a.jpg": None, "b.jpg": None, "b.txt": WORD, "gt_b.txt": IGNORED}
    root = lay_out(tmp_path / "data", files)
    imdb = Icdar2015(str(write(tmp_path / "list.txt", "a\nb\nc\n")), root)
    assert imdb.remarks() == []
    for index, message in enumerate(["'a' has no ground-truth", "and differ", "'c' is missing"]):
        with pytest.raises(DataError, match=message):
            imdb.inspect(index)
    with pytest.raises(DataError, match="has no image set 'test'; its sets are train, or"):
        Icdar2015("test", root)


def test_odd_words_are_only_doubts(tmp_path):
    rows = ["1,1,9,1,9,1,1,1", "0,0,9,0,0,9,9,9", "0,0,0,9,9,9,9,0", "0,0,70,0,70,9,0,9"]
    rows += [f"{BOX},a,###", "0,0,20,0,5,5,0,20,concave", "0,0,0,0,0,0,0,0,###"]
    imdb = Icdar2015("train", lay_out(tmp_path, {"a.jpg": None, "a.txt": "\n".join(rows)}))
    causes = ["less than a pixel", "cross", "anticlockwise", "out of the 60×40", "not exactly ###"]
    for line, (doubt, cause) in enumerate(zip(imdb.inspect(0), causes, strict=True), 1):
        assert f"a.txt, line {line}: " in doubt and cause in doubt
    assert len(imdb[0].truth.quads) == 7


def test_describe_and_a_set_of_ignored_words(tmp_path):
    lay_out(tmp_path, {"a.jpg": None, "a.txt": WORD + IGNORED})
    lay_out(tmp_path / "test", {"b.jpg": None, "b.txt": IGNORED})
    train, test = Icdar2015("train", tmp_path), Icdar2015("test", tmp_path)
    assert train.describe([0]).splitlines() == [
        "train: 1 images, 0 with no word; 1 words, and 1 ignored as ###",
        "  shorter side in pixels: least 15, median 15, most 15",
        "  longer side in pixels: least 30, median 30, most 30",
    ]
    assert (train.classes_present(), train.remarks()) == ({"text"}, [])
    assert test.classes_present() == set() and "no word that is not ###" in test.remarks()[0]


def test_photos_are_read_upright(tmp_path):
    save_turned(tmp_path / "a.png", noise(), 6)
    imdb = Icdar2015("train", tmp_path)
    assert imdb.size(0) == (60, 40)
    assert np.array_equal(imdb[0].image, noise()[..., ::-1])


def test_evaluate_writes_a_fresh_submission_and_scores_the_pictures_present(tmp_path):
    root = lay_out(tmp_path / "data", OFFICIAL | {"gt.zip": TEST_TRUTH})
    earlier = Icdar2015("train", lay_out(tmp_path / "earlier", {"old.jpg": None}))
    earlier.evaluate([(0, Quads(quads((1, 1, 9, 9)), np.ones(1)))], tmp_path)
    found = Quads(np.array([CORNERS[::-1]]) + 0.3, np.ones(1))
    scores = Icdar2015("test", root).evaluate([(0, found)], tmp_path)
    assert scores == {"hmean": 2 / 3, "precision": 1, "recall": 0.5}
    expected = {"res_img_1.txt": b"10,20,10,5,40,5,40,20\n"}
    assert {p.name: p.read_bytes() for p in (tmp_path / "results").iterdir()} == expected
    with zipfile.ZipFile(tmp_path / "submission.zip") as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == expected


def test_unlabelled_pictures_of_one_name_each_get_a_file(tmp_path):
    imdb = Icdar2015("train", lay_out(tmp_path / "data", {"x/a.jpg": None, "y/a.jpg": None}))
    assert imdb.evaluate([(n, Quads(quads(), np.ones(0))) for n in (1, 0)], tmp_path) == {}
    names = sorted(path.name for path in (tmp_path / "results").iterdir())
    assert names == ["res_x%2Fa.txt", "res_y%2Fa.txt"]


def test_rendered_words_are_sound_apart_and_repeatable(tmp_path):
    write_words(tmp_path / "a", {"train": 12, "test": 1})
    write_words(tmp_path / "b", {"train": 1})
    imdb = Icdar2015("train", tmp_path / "a")
    assert (len(imdb), imdb.size(0)) == (12, (256, 192))
    assert np.array_equal(imdb[0].image, Icdar2015("train", tmp_path / "b")[0].image)
    for index in range(12):
        truth, grey = imdb.truth(index), imdb[index].image.mean(axis=2)
        assert imdb.inspect(index) == [] and 2 <= (~truth.ignored).sum() <= 5
        polygons = shapely.polygons(truth.quads)
        assert shapely.intersects(polygons, polygons[:, None]).sum() == len(polygons)
        # The background is smooth, so all sharp edges are ink, and must be in a word.
        y, x = np.nonzero(np.abs(np.diff(grey)) > 50)
        near = shapely.distance(polygons[:, None], shapely.points(x + 1, y + 0.5)) < 2
        assert near.any(axis=0).all() and near.any(axis=1)[~truth.ignored].all()
