import io
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mxrepro.dataset import PascalVOC
from mxrepro.dataset.checking import require_sound, shared_images
from mxrepro.errors import DataError
from mxrepro.utils import image_file
from tests.helpers import noise, save_turned, voc_xml, write

BOX = (1, 1, 60, 40)
CLEAN = voc_xml(("dog", BOX))
PART = (
    "<part><name>head</name>"
    "<bndbox><xmin>5</xmin><ymin>5</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></part>"
)


def open_folder(root, xml=CLEAN, ids="a", classes=("cat", "dog"), **options):
    if xml is not None:
        write(root / "a.xml", xml)
    if not any(path.suffix != ".xml" for path in root.glob("a.*")):
        write(root / "a.png", noise())
    return PascalVOC(str(write(root / "list.txt", ids)), root, root, classes=classes, **options)


@pytest.mark.parametrize(
    "xml",
    [
        CLEAN,
        voc_xml(("dog", (0, 0, 61, 41))),
        voc_xml(("dog", (-1, "1.7", "60.2", "4e1"))),
        voc_xml(("dog", (" 1 ", "\n1\t", "60,5", 40))),
        voc_xml((" Dog\n", BOX)),
        voc_xml(("dog", BOX, "<difficult/>")),
        voc_xml(("dog", BOX, "<Difficult>False</Difficult>")),
        voc_xml(("dog", BOX, PART)),
        CLEAN.replace("<object>", f"<object>{PART}<!-- checked -->"),
        CLEAN.replace("<annotation>", '<annotation xmlns="urn:tool" verified="yes">'),
        voc_xml(("dog", BOX), size=None),
        voc_xml(("dog", BOX), size=(0, 0)),
        voc_xml(("dog", BOX), size=(40, 60)),
        voc_xml(("dog", BOX), size=("", "Unspecified")),
        voc_xml(("dog", BOX), extra="<filename>C:\\old\\other.jpg</filename>"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        '\n\n<?xml version="1.0"?>' + CLEAN,
    ],
)
def test_untidy_annotations_read_as_clean_ones(tmp_path, xml):
    imdb = open_folder(tmp_path, xml)
    truth = imdb[0].truth
    assert (truth.xyxy.tolist(), truth.labels.tolist()) == ([[0, 0, 59, 39]], [2])
    assert truth.difficult.tolist() == [False] and imdb.size(0) == (60, 40)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("café au lait", "ISO-8859-1"), ("小狗", "GBK"), ("いぬ", "Shift_JIS"), ("Собака", "UTF-16")],
)
def test_declared_encodings(tmp_path, name, encoding):
    xml = f'<?xml version="1.0" encoding="{encoding}"?>' + voc_xml((name.upper(), BOX))
    assert open_folder(tmp_path, xml.encode(encoding), classes=["x", name]).truth(0).labels == [2]


@pytest.mark.parametrize(
    "ids",
    [
        "a\nIMG 1.v2\n",
        "\ufeffa\r\n\r\n  IMG 1.v2 \r\n\r\n",
        "a\r\nIMG 1.v2\r\n".encode("utf-16"),
        "a -1\nIMG 1.v2  1\n",
        "id;label\na;1\n;\nIMG 1.v2;0",
        '"a",1\n"IMG 1.v2",0',
        "# mine\na.png\nimg 1.v2.jpeg\na\n",
        "/home/me/a.png\nJPEGImages\\IMG 1.v2.JPEG",
    ],
)
def test_untidy_lists_and_stray_files(tmp_path, ids):
    write(tmp_path / "JPEGImages/IMG 1.v2.JPEG", noise())
    write(tmp_path / "Annotations/IMG 1.v2.XML", CLEAN)
    for stray in (
        "Thumbs.db",
        "._a.png",
        "__MACOSX/a.xml",
        "classes.txt",
        "SegmentationClass/a.png",
    ):
        write(tmp_path / stray, "junk")
    imdb = open_folder(tmp_path, ids=ids)
    assert imdb.ids == ["a", "IMG 1.v2"]
    require_sound([imdb])


@pytest.mark.parametrize("form", ["L", "LA", "RGBA", "P", "CMYK", "grey16", "colour16"])
def test_every_pixel_format_gives_the_same_pixels(tmp_path, form):
    grey = form in ("L", "LA", "P", "grey16")
    rgb = noise()[..., :1].repeat(3, axis=2) if grey else noise()
    if form.endswith("16"):
        cv2.imwrite(
            str(tmp_path / "a.png"),
            (rgb[..., 0] if grey else rgb[..., ::-1]).astype(np.uint16) * 257,
        )
    else:
        picture = Image.fromarray(rgb[..., 0] if grey else rgb).convert(form)
        write(tmp_path / ("a.tif" if form == "CMYK" else "a.png"), picture)
    assert np.array_equal(open_folder(tmp_path)[0].image, rgb[..., ::-1])


def test_cmyk_jpeg_keeps_its_colour(tmp_path):
    write(tmp_path / "a.jpg", Image.new("RGB", (60, 40), (200, 30, 90)).convert("CMYK"))
    assert np.abs(open_folder(tmp_path)[0].image - np.array([90, 30, 200])).max() <= 2


def test_jpegs_decode_as_in_opencv(shared):
    paths = sorted((shared / "VOCdevkit/VOC2007/JPEGImages").iterdir())[::40]
    assert paths
    for path in paths:
        assert np.array_equal(image_file.read_image(path), cv2.imread(str(path)))


@pytest.mark.parametrize(
    ("orientation", "size", "box", "exif"),
    [
        (6, (60, 40), (5, 3, 20, 10), "auto"),
        (6, (40, 60), (3, 41, 10, 56), "auto"),
        (8, (40, 60), (31, 5, 38, 20), "auto"),
        (3, (60, 40), (5, 3, 20, 10), "upright"),
        (3, (60, 40), (41, 31, 56, 38), "stored"),
    ],
)
def test_boxes_and_pixels_agree_in_turned_photos(tmp_path, orientation, size, box, exif):
    upright = np.zeros((40, 60, 3), np.uint8)
    upright[2:10, 4:20] = 255
    save_turned(tmp_path / "a.png", upright, orientation)
    sample = open_folder(tmp_path, voc_xml(("dog", box), size=size), exif=exif)[0]
    x1, y1, x2, y2 = sample.truth.xyxy[0]
    assert sample.image[y1 : y2 + 1, x1 : x2 + 1].sum() == upright.sum()


@pytest.mark.parametrize(("orientation", "size"), [(3, (60, 40)), (6, None), (6, (40, 60))])
def test_a_turned_photo_that_could_be_either_way_is_refused(tmp_path, orientation, size):
    save_turned(tmp_path / "a.jpg", noise(), orientation)
    with pytest.raises(DataError, match=rf"a\.xml.*EXIF orientation {orientation}.*dataset\.exif"):
        open_folder(tmp_path, voc_xml(("dog", (5, 3, 55 if size else 20, 10)), size=size)).truth(0)


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (CLEAN[:-20], "broken XML"),
        ("", "broken XML"),
        ("<a>" * 2000, "broken XML"),
        (voc_xml(("dog", BOX, "<bndbox/>")), "several <bndbox>"),
        ("<annotations/>", "not <annotation>"),
        (voc_xml(("dog", (30, 1, 10, 40))), "30, 1, 10, 40 of 'dog' is reversed"),
        (voc_xml(("dgo", BOX)), "unknown class 'dgo'"),
        (voc_xml(("", BOX)), "no <name>"),
        (voc_xml(("dog", (1, 1, "nan", 9))), "<xmax> is 'nan'"),
        (voc_xml(("dog", (1, 1, "1,234", 9))), "<xmax> is '1,234'"),
        (voc_xml(("dog", (0.1, 0.2, 0.5, 0.9))), "fractions"),
        (voc_xml(("dog", (100, 1, 120, 9))), "outside the image"),
        (voc_xml(("dog", BOX, "<difficult>2</difficult>")), "give 0 or 1"),
        ("<annotation><object><name>dog</name></object></annotation>", "no <bndbox>"),
    ],
)
def test_wrong_annotations_are_named(tmp_path, xml, message):
    with pytest.raises(DataError, match=rf"a\.xml.*{message}"):
        require_sound([open_folder(tmp_path, xml)])


def test_entities_do_not_read_other_files(tmp_path):
    other = write(tmp_path / "other.txt", "dog")
    xml = f'<!DOCTYPE annotation [<!ENTITY e SYSTEM "{other.as_uri()}">]>' + voc_xml(("&e;", BOX))
    with pytest.raises(DataError, match="unknown class '&e;'"):
        open_folder(tmp_path, xml).truth(0)


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.7])
def test_pictures_cut_short_are_named(tmp_path, form, kept):
    Image.fromarray(noise()).save(content := io.BytesIO(), form)
    write(tmp_path / "a.jpg", content.getvalue()[: int(kept * content.tell())])
    with pytest.raises(DataError, match=r"a\.jpg: corrupt"):
        require_sound([open_folder(tmp_path)])


@pytest.mark.parametrize("side", [11_000, 14_000])
def test_the_pixel_limit(tmp_path, side):
    write(tmp_path / "a.png", Image.new("1", (side, side)))
    with pytest.raises(DataError, match=r"a\.png: more than the limit of 120,000,000 pixels"):
        require_sound([open_folder(tmp_path)])


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ("a\ngone", "the image of 'gone' is missing"),
        ("a\nbare", "'bare' has no XML file"),
        ("\n \n", "the set is empty"),
        ("café".encode("latin-1"), "save it as UTF-8"),
    ],
)
def test_wrong_lists_are_named(tmp_path, ids, message):
    write(tmp_path / "bare.png", noise())
    with pytest.raises(DataError, match=rf"list\.txt: .*{message}"):
        require_sound([open_folder(tmp_path, ids=ids)])


def test_a_missing_id_is_not_taken_for_another_with_a_second_column(tmp_path):
    write(tmp_path / "a 2.png", noise())
    write(tmp_path / "a 2.xml", CLEAN)
    with pytest.raises(DataError, match=r"'a \(3\)' is missing"):
        require_sound([open_folder(tmp_path, ids="a 2\na (3)")])


def test_two_pictures_with_one_id(tmp_path):
    write(tmp_path / "a.png", noise())
    write(tmp_path / "a.jpg", noise())
    with pytest.raises(DataError, match="share one id"):
        open_folder(tmp_path).source(0)
    named = voc_xml(("dog", BOX), extra="<filename>a.png</filename>")
    assert open_folder(tmp_path, named).source(0).name == "a.png"


def test_copies_across_sets_are_noticed(tmp_path):
    write(tmp_path / "copy.png", noise())
    write(tmp_path / "other.png", noise(seed=1))
    train, test = open_folder(tmp_path), open_folder(tmp_path, ids="copy\nother")
    (message,) = shared_images([train], [test])
    assert "1 of its images" in message and "copy.png" in message


CORNERS = st.tuples(
    st.integers(1, 30), st.integers(1, 20), st.integers(30, 60), st.integers(20, 40)
)


@given(
    st.lists(st.tuples(st.sampled_from(["cat", "dog"]), CORNERS, st.booleans()), max_size=5),
    st.randoms(),
)
def test_any_objects_read_back(tmp_path_factory, objects, random):
    rows = [
        (
            random.choice([name, name.upper(), f" {name} "]),
            [random.choice(["{}", " {} ", "{}.0", "{}.49"]).format(v) for v in box],
            f"<difficult>{int(hard)}</difficult>" * (hard or random.random() < 0.5),
        )
        for name, box, hard in objects
    ]
    truth = open_folder(tmp_path_factory.mktemp("any"), voc_xml(*rows)).truth(0)
    assert (truth.xyxy + 1).tolist() == [list(box) for _, box, _ in objects]
    assert truth.labels.tolist() == [1 + (name == "dog") for name, _, _ in objects]
    assert truth.difficult.tolist() == [hard for _, _, hard in objects]


@given(st.integers(0, len(CLEAN)), st.binary(max_size=4), st.integers(0, 6))
def test_damaged_xml_is_refused_or_gives_boxes_inside_the_picture(tmp_path_factory, at, junk, cut):
    xml = CLEAN.encode()[:at] + junk + CLEAN.encode()[at + cut :]
    try:
        boxes = open_folder(tmp_path_factory.mktemp("damaged"), xml).truth(0).xyxy
    except DataError as error:
        assert "a.xml" in str(error)
    else:
        assert (
            (boxes[:, :2] >= 0) & (boxes[:, :2] <= boxes[:, 2:]) & (boxes[:, 2:] < [60, 40])
        ).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_turn_as_in_opencv_whatever_their_other_tags(tmp_path, orientation):
    # The second tag, XResolution, is text where a fraction belongs.
    tags = struct.pack("<HHHIIHHI4sI", 2, 0x112, 3, 1, orientation, 0x11A, 2, 3, b"72", 0)
    Image.fromarray(noise()).save(
        tmp_path / "a.jpg", dpi=(72, 72), exif=b"Exif\0\0II*\0\x08\0\0\0" + tags
    )
    assert np.array_equal(
        image_file.read_image(tmp_path / "a.jpg"), cv2.imread(str(tmp_path / "a.jpg"))
    )


def test_cvats_rotated_box_gives_the_box_around_it(tmp_path):
    turn = (
        "<attributes><attribute><name>rotation</name><value>270.0</value></attribute></attributes>"
    )
    truth = open_folder(tmp_path, voc_xml(("dog", (16, 18, 46, 24), turn))).truth(0)
    assert (truth.xyxy + 1).tolist() == [[28, 6, 34, 36]]


def test_a_box_of_a_single_pixel_is_named(tmp_path):
    xml = voc_xml(("dog", (5, 7, 5, 7)), ("dog", (5, 7, 6, 8)))
    (warning,) = require_sound([open_folder(tmp_path, xml)])
    assert "a.xml: the box (5, 7, 5, 7) of 'dog' is a single pixel" in warning


def test_a_devkit_as_published_has_the_shipped_lists(shared, tmp_path):
    whole = shared / "VOCdevkit/VOC2007"
    lists = {
        name: (whole / f"ImageSets/Main/{name}.txt").read_text() for name in ("trainval", "val")
    }
    write(tmp_path / "VOC2007/ImageSets/Main/trainval.txt", lists["trainval"])
    write(tmp_path / "VOC2007/JPEGImages/000005.jpg", noise())
    held_out = PascalVOC("2007_minival", tmp_path, tmp_path)
    rest = PascalVOC("2007_trainvalminusminival", tmp_path, tmp_path)
    assert held_out.year == "2007" and len(held_out) == 1000
    assert {*held_out.ids} < {*lists["val"].split()}
    assert sorted(held_out.ids + rest.ids) == sorted(lists["trainval"].split())

    write(tmp_path / "VOC2007/ImageSets/Main/minival.txt", "000005\n")
    assert PascalVOC("2007_minival", tmp_path, tmp_path).ids == ["000005"]
