import io
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import loadmat, savemat

from mxrepro.api.recipes import recognise
from mxrepro.dataset.bsds500 import Bsds500
from mxrepro.dataset.mask_file import read_mask
from mxrepro.dataset.saliency import SaliencySet
from mxrepro.dataset.synthetic.blobs import write_blobs
from mxrepro.errors import DataError
from tests.dataset.box_data import recognised
from tests.helpers import noise, save_turned, voc_xml, write

INSIDE = np.zeros((40, 60), bool)
INSIDE[9:27, 13:42] = True
MASK = INSIDE * np.uint8(255)
SOFT = np.tile(np.linspace(0, 255, 60).astype(np.uint8), (40, 1))
TWO_CLASSES = INSIDE * np.uint8(1 + (np.arange(60) > 30))
OUTLINED = np.where(INSIDE & ~np.roll(INSIDE, 1, 0), np.uint8(255), INSIDE)


def paint(on, off):
    return np.where(INSIDE[..., None], on, off).astype(np.uint8)


def indexed(indices, colours, **info):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.ravel(colours).tolist())
    picture.info.update(info)
    return picture


def pairs(root, pictures, masks, stems="abc"):
    for seed, stem in enumerate(stems):
        write(root / pictures.format(stem), noise(seed=seed))
        write(root / masks.format(stem), MASK)
    return root


def matlab(*boundaries, compress=False):
    file, cell = io.BytesIO(), np.array([[{"Boundaries": np.uint8(b)} for b in boundaries]])
    savemat(file, {"groundTruth": cell}, do_compression=compress)
    return file.getvalue()


MASKS = {
    "grey": (MASK, MASK),
    "0 and 1": (MASK // 255, MASK),
    "class numbers": (TWO_CLASSES, MASK),
    "dark grey": (MASK // 255 * 38, MASK),
    "outlined class": (OUTLINED, (OUTLINED == 1) * 255),
    "1 bit": (INSIDE, MASK),
    "16 bits": (INSIDE * np.uint16(65535), MASK),
    "16 bits, 0 and 1": (INSIDE * np.uint16(1), MASK),
    "16 bits, 0 and 255": (INSIDE * np.uint16(255), MASK),
    "16 bits, soft": (SOFT * np.uint16(257), SOFT),
    "white": (paint([255] * 3, 0), MASK),
    "dark red": (paint([128, 0, 0], 0), MASK),
    "1 in a channel": (paint([0, 0, 1], 0), MASK),
    "two colours": (np.uint8([[0, 0, 0], [0, 0, 64], [255, 255, 0]])[TWO_CLASSES], MASK),
    "palette": (indexed(INSIDE, [[0, 0, 0], [128, 0, 0]]), MASK),
    "palette, black last": (indexed(~INSIDE, [[128, 0, 0], [0, 0, 0]]), MASK),
    "palette, white first": (indexed(~INSIDE, [[255] * 3, [0] * 3]), MASK),
    "palette on white": (indexed(INSIDE, [[255] * 3, [255, 0, 0]]), MASK),
    "palette, all black": (indexed(INSIDE, [[0] * 3] * 2), MASK),
    "palette, clear": (indexed(INSIDE, [[255] * 3, [0] * 3], transparency=0), MASK),
    "palette, soft": (indexed(SOFT, np.arange(256).repeat(3), transparency=0), SOFT),
    "palette, VOC's outline": (
        indexed(OUTLINED, [[0] * 3, *[[128, 0, 0]] * 254, [224, 224, 192]]),
        (OUTLINED == 1) * 255,
    ),
    "alpha on black": (paint([0, 0, 0, 255], 0), MASK),
    "alpha on white": (paint([255] * 4, [255, 255, 255, 0]), MASK),
    "cut-out": (np.dstack([noise(), MASK]), MASK),
    "opaque": (paint([255] * 4, [0, 0, 0, 255]), MASK),
    "clear margin": (np.dstack([MASK, (SOFT > 9) * np.uint8(255)]), MASK),
    "soft": (SOFT, SOFT),
    "soft and dim": (SOFT // 3, SOFT // 3),
    "soft in three channels": (np.dstack([SOFT] * 3), SOFT),
    "soft alpha": (np.dstack([MASK * 0, SOFT]), SOFT),
    "empty": (MASK * 0, MASK * 0),
    "full": (MASK * 0 + 1, MASK * 0 + 255),
}


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_is_read_by_its_meaning(tmp_path, kind):
    saved, expected = MASKS[kind]
    found = read_mask(write(tmp_path / "a.png", saved)).pixels
    assert found.dtype == np.uint8 and np.array_equal(found, expected)


@pytest.mark.parametrize("name", ["a.jpg", "a.webp", "a.bmp", "a.tif"])
@pytest.mark.parametrize("colour", [[255] * 3, [38] * 3, [128, 0, 0], [0, 255, 0]])
def test_compression_noise_is_not_object(tmp_path, name, colour):
    found = read_mask(write(tmp_path / name, paint(colour, 0))).pixels.copy()
    found[[9, 9, 26, 26], [13, 41, 13, 41]] = 255  # Halved colour resolution rounds the corners.
    assert np.array_equal(found, MASK)


def test_a_soft_jpeg_stays_soft_and_a_faint_one_is_empty(tmp_path):
    soft = read_mask(write(tmp_path / "a.jpg", np.uint8([[0, 100, 255]] * 8).repeat(8, 1)))
    assert soft.pixels[4, 4::8].tolist() == [0, 100, 255]
    faint = read_mask(write(tmp_path / "a.jpg", MASK // 50))
    assert not faint.pixels.any() and "noise" in faint.warning


@pytest.mark.parametrize(
    "content, message",
    [
        (paint([253, 231, 36], [68, 1, 84]), "not on a black background"),
        (TWO_CLASSES + 1, r"classes \[1, 2, 3\] but no background"),
        (b"text", "corrupt"),
    ],
)
def test_a_mask_without_one_meaning_is_a_fault(tmp_path, content, message):
    with pytest.raises(DataError, match=f"a.png: .*{message}"):
        read_mask(write(tmp_path / "a.png", content))


def test_inverted_and_empty_masks_get_a_warning(tmp_path):
    assert "inverted" in read_mask(write(tmp_path / "a.png", 255 - MASK)).warning
    assert "no object" in read_mask(write(tmp_path / "a.png", MASK * 0)).warning
    assert not read_mask(write(tmp_path / "a.png", MASK)).warning


@pytest.mark.parametrize(
    "pictures, masks, image_set",
    [
        ("train/images/{}.jpg", "train/ground_truth_mask/{}.png", "train"),
        ("images/train/{}.png", "masks/train/{}.png", "train"),
        ("train_images/{}.JPG", "train_masks/{}_mask.PNG", "Train"),
        ("DUTS-TR-Image/{}.jpg", "DUTS-TR-Mask/{}.png", "DUTS-TR"),
        ("DUTS-TR/DUTS-TR-Image/{}.jpg", "DUTS-TR/DUTS-TR-Mask/{}.png", "DUTS-TR"),
        ("DUTS/DUTS-TE/DUTS-TE-Image/{}.jpg", "DUTS/DUTS-TE/DUTS-TE-Mask/{}.png", "DUTS-TE"),
        ("imgs/{}.jpg", "GT/{}.bmp", "mine"),
        ("Imgs/{}.jpg", "Imgs/{}.png", "."),
        ("{}.png", "{}_mask.png", "."),
        ("{} 1.2_mask.jpg", "{} 1.2_mask.png", "."),
    ],
)
def test_layouts(tmp_path, pictures, masks, image_set):
    root = pairs(tmp_path / "mine", pictures, masks)
    for stray in ("Thumbs.db", "._a.png", "notes.txt"):
        write((root / masks).with_name(stray), "stray")
    imdb = SaliencySet(root, image_set)
    assert recognised(root) == "saliency"
    assert [imdb.source(i) for i in range(len(imdb))] == [root / pictures.format(s) for s in "abc"]
    assert np.array_equal(imdb[1].truth, MASK) and imdb.inspect(1) == imdb.remarks() == []
    assert imdb.describe([0]).endswith("least 21.8%, median 21.8%, most 21.8%")


def test_files_pair_by_stem_and_strays_are_named(tmp_path):
    pairs(tmp_path, "images/{}.jpg", "masks/{}.png", "bc")
    write(tmp_path / "images/d.jpg", noise())
    for stray in ("masks/a.png", "masks/b.jpg", "images/b.png"):
        write(tmp_path / stray, SOFT)
    imdb = SaliencySet(tmp_path, ".")
    assert imdb.ids == ["b", "c"] and np.array_equal(imdb[0].truth, MASK)
    assert [text.partition(": ")[0][-5:] for text in imdb.left_out()] == ["d.jpg", "a.png"]
    assert [text[-26:] for text in imdb.inspect(0)] == [
        f"skipped in favour of b.{ending}" for ending in ("jpg", "png")
    ]
    with pytest.raises(DataError, match=r"no image set 'test'; its sets are \.,"):
        SaliencySet(tmp_path, "test")


def test_lists(tmp_path):
    pairs(tmp_path, "train/train-Image/{}.jpg", "train/train-Mask/{}.png")
    pairs(tmp_path, "test/images/{}.jpg", "test/masks/{}.png", "ad")

    def listed(text):
        return SaliencySet(tmp_path, str(write(tmp_path / "list.txt", text)))

    imdb = listed("\ufefftest/a\r\ntrain/train-Image/b.jpg x.png\r\ntest/a\r\ntrain/d\r\n")
    assert imdb.ids == ["test/a", "train/b", "train/d"] and "again" in imdb.remarks()[0]
    with pytest.raises(DataError, match="image of 'train/d' is missing"):
        imdb.inspect(2)
    assert listed("d\nb.jpg\n").ids == ["test/d", "train/b"]
    with pytest.raises(DataError, match=r"could be .* or "):
        listed("a\n")


def test_a_mask_of_another_size(tmp_path):
    imdb = SaliencySet(pairs(tmp_path, "{}.jpg", "{}.png"), ".")
    write(tmp_path / "a.png", MASK.repeat(2, 0).repeat(2, 1))
    write(tmp_path / "b.png", MASK[:, :50])
    assert np.array_equal(imdb[0].truth, MASK) and "resized" in imdb.inspect(0)[0]
    with pytest.raises(DataError, match=r"b\.png: is 50×40, and its image 60×40"):
        imdb.inspect(1)


@pytest.mark.parametrize("orientation, turns, doubts", [(6, 0, 0), (6, 1, 0), (8, 3, 0), (3, 0, 1)])
def test_a_turned_photo_lies_as_its_mask_does(tmp_path, orientation, turns, doubts):
    save_turned(tmp_path / "a.png", noise(), orientation)
    write(tmp_path / "a_mask.png", np.rot90(MASK, turns))
    imdb = SaliencySet(tmp_path, ".")
    assert np.array_equal(imdb[0].image, np.rot90(noise(), turns)[..., ::-1])
    assert np.array_equal(imdb[0].truth, np.rot90(MASK, turns)) and len(imdb.inspect(0)) == doubts


def test_survey_takes_the_folders_sets_and_sets_the_edges_apart(tmp_path):
    write_blobs(tmp_path, {"DUTS-TR": 9, "DUTS-TE": 3})
    settings, sets = SaliencySet.survey(tmp_path, 0)
    found = {role: (members.name, len(members.ids)) for role, members in sets.items()}
    assert found == {"train": ("DUTS-TR", 9), "test": ("DUTS-TE", 3)}
    assert settings["dataset.edge_path"] == str(tmp_path / "edges")
    assert len(Bsds500(tmp_path / "edges", settings["dataset.edge_set"])) == 3
    assert len(SaliencySet(tmp_path, ".")) == 12
    with pytest.raises(DataError, match="only accompany"):
        recognise(tmp_path / "edges")
    with pytest.raises(DataError, match=r"only accompany .* --set dataset\.edge_path="):
        SaliencySet.survey(tmp_path / "edges", 0)


def test_survey_follows_lists_or_draws_a_split_that_reads_back(tmp_path):
    root = pairs(tmp_path / "data", "images/{}.jpg", "masks/{}.png", ["a", "a b", "#c", "é", "e.1"])
    sets = SaliencySet.survey(root, 0).sets
    assert (len(sets["train"].ids), len(sets["test"].ids)) == (4, 1)
    for role, members in sets.items():
        path = write(root / f"{role}.txt", "\n".join(members.ids))
        assert SaliencySet(root, str(path)).ids == members.ids
    test = SaliencySet.survey(root, 1).sets["test"]
    assert (test.ids, test.name) == (sets["test"].ids, str(root / "test.txt"))


def test_a_detection_set_with_masks_is_not_claimed(tmp_path):
    pairs(tmp_path, "JPEGImages/{}.jpg", "masks/{}.png", "a")
    write(tmp_path / "Annotations/a.xml", voc_xml())
    assert recognised(tmp_path) == "PascalVOC"


def test_real_sets(shared):
    for name in ("VOCdevkit", "coco", "darknet", "kitti", "icdar2015", "ECSSD"):
        assert (recognised(shared / name) == "saliency") == (name == "ECSSD")
    train, test = (SaliencySet(shared / "ECSSD", name) for name in ("train", "test"))
    assert (len(train), len(test)) == (200, 50)
    expected = Image.open(shared / "ECSSD/test/ground_truth_mask/0062.png")
    assert np.array_equal(test[0].truth, expected)
    with pytest.raises(DataError, match="black background"):
        read_mask(test.source(1))
    edges = Bsds500(shared / "BSDS500", "train")
    people = loadmat(shared / "BSDS500/groundTruth/train/100075.mat")["groundTruth"][0]
    votes = sum(person["Boundaries"][0, 0].astype(int) for person in people)
    assert len(edges) == 30 and np.array_equal(edges[0].truth, np.rint(255 * votes / len(people)))


def test_edges_in_the_official_archive_and_as_pictures(tmp_path):
    data = pairs(tmp_path / "BSR/BSDS500/data", "images/val/{}.jpg", "groundTruth/val/{}.png", "ab")
    write(data / "groundTruth/val/a.mat", matlab(INSIDE, INSIDE * 0, TWO_CLASSES == 2))
    write(tmp_path / "BSR/bench/data/groundTruth/x.mat", matlab(INSIDE))
    for root in (tmp_path, tmp_path / "BSR", data):
        imdb = Bsds500(root, "val")
        assert np.array_equal(imdb[0].truth, TWO_CLASSES * 85)
        assert np.array_equal(imdb[1].truth, MASK)
    shutil.rmtree(data / "groundTruth")
    with pytest.raises(DataError, match="no edge ground truth"):
        Bsds500(data, "val")


@pytest.fixture(scope="module")
def tiny_edges(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiny")
    write(root / "images/a.png", noise(3, 2))
    write(root / "groundTruth/a.mat", b"")
    return Bsds500(root, ".")


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "damaged"),
        (matlab(INSIDE, compress=True)[:-9], "damaged"),
        # A matrix in place of the numbers, on which SciPy alone crashes.
        (matlab(np.eye(2, 3)).replace(b"\2\0\0\0\6\0\0\0", b"\x0e\0\0\0\6\0\0\0"), "damaged"),
        (matlab(INSIDE).replace(b"Boundaries", b"Boundaryes"), "has no `groundTruth`"),
        (matlab(INSIDE, INSIDE.T), "of one size"),
    ],
    ids=range(5),
)
def test_a_damaged_matlab_file_is_one_line(tiny_edges, content, message):
    write(tiny_edges.truth_file(0), content)
    with pytest.raises(DataError, match=rf"^.*a\.mat: .*{message}.*$"):
        tiny_edges.inspect(0)


@given(st.integers(124, 10**4), st.integers(0, 255), st.booleans())
def test_any_changed_byte_gives_edges_or_a_fault(tiny_edges, position, value, compress):
    content = bytearray(matlab(np.eye(2, 3), compress=compress))
    content[position % len(content)] = value
    write(tiny_edges.truth_file(0), bytes(content))
    try:
        assert tiny_edges.truth(0).shape == (2, 3)
    except DataError as error:
        assert "a.mat" in str(error) and "\n" not in str(error)


def test_blobs_are_bright_where_their_masks_say(tmp_path):
    for name in "ab":
        write_blobs(tmp_path / name, {"train": 3}, seed=5)
    first, again = (SaliencySet(tmp_path / name, "train")[2] for name in "ab")
    assert first.image.shape == (80, 96, 3) and np.array_equal(first.image, again.image)
    bright = first.image.max(axis=2)
    assert bright[first.truth == 255].mean() > 190 and bright[first.truth == 0].mean() < 110
    edges = Bsds500(tmp_path / "a/edges", "train")
    assert len(edges) == 2 and np.unique(edges[0].truth).tolist() == [0, 255]
