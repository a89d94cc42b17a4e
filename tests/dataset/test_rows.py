"""No broken row passes for a title, in any format."""

import pytest

from mxrepro.dataset import darknet, icdar2015, kitti, voc_results
from mxrepro.dataset.rows import TextFile
from mxrepro.errors import DataError
from tests.helpers import write

# Each format's row, its header, and how many objects a file holds.
FORMATS = {
    "darknet": ("1 0.5 0.5 0.2 0.2", "class x y w h", lambda path: len(darknet.read_labels(path))),
    "icdar": (
        "10,5,40,5,40,20,10,20,word",
        "x1,y1,x2,y2,x3,y3,x4,y4,text",
        lambda path: len(icdar2015.read_truth(TextFile.read(path)).quads),
    ),
    "kitti": (
        "Car 0 1 -1.5 10 20 110 80 1.5 1.6 4.0 2.0 1.7 30.0 0.5",
        "type truncated occluded alpha left top right bottom h w l x y z ry",
        lambda path: len(kitti.read_rows(TextFile.read(path), scored=False)),
    ),
    "voc results": (
        "a 0.9 1 1 10 10",
        "image score xmin ymin xmax ymax",
        lambda path: len(voc_results.read_results(path, {"a": 0}).scores),
    ),
}
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a2146\nsize 84\n"


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 None None None None", "line 1"),
        ("cat None None None None\n{row}", "line 1"),
        ("1 50% 50% 20% 20%\n{row}", "line 1"),
        ("cat 50px 50px 20px 20px\n{row}", "line 1"),
        ("#N/A,#N/A,#N/A\n{row}", "line 1"),
        ("1\n{row}", "line 1"),
        ("\0" * 40, "NUL bytes"),
        ("<html><body>Not found</body></html>", "line 1"),
        (POINTER, "git lfs pull"),
    ],
)
def test_what_is_no_title_is_refused(tmp_path, kind, text, message):
    row, _, count = FORMATS[kind]
    with pytest.raises(DataError, match=rf"a\.txt.*{message}"):
        count(write(tmp_path / "a.txt", text.format(row=row)))


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Labels of frame 8\n{header}\n{row}\n# {row}\n{row}", 2),
        ("{row}\n{row}\nTotal" + " 2" * 14, 2),
        ("{header}", 0),
        ("# nothing here", 0),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_titles_comments_and_totals_are_no_objects(tmp_path, kind, text, expected, encoding):
    row, header, count = FORMATS[kind]
    content = text.format(row=row, header=header).encode(encoding)
    assert count(write(tmp_path / "a.txt", content)) == expected


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("voc results", "a;0,9;1;1;1.040;10"),
        ("kitti", 'Car,0,1,-1.5,"1,010",20,"1,110",80,1.5,1.6,4.0,2.0,1.7,30.0,0.5'),
    ],
)
def test_a_thousands_mark_is_no_decimal_mark(tmp_path, kind, text):
    with pytest.raises(DataError, match="no thousands marks"):
        FORMATS[kind][2](write(tmp_path / "a.txt", text))
