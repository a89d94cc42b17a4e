import cv2
import numpy as np
import pytest

import render_pages
from mxrepro.config import load_config
from mxrepro.dataset import open_training_sets
from mxrepro.dataset.synthetic import rendered_pages
from mxrepro.dataset.synthetic.page_canvas import Page
from mxrepro.dataset.synthetic.page_layouts import LAYOUTS, Layout
from mxrepro.dataset.synthetic.rendered_pages import render_page
from mxrepro.dataset.synthetic.rendered_text import find_fonts
from mxrepro.dataset.synthetic.rendered_words import write_words
from tests.helpers import write


@pytest.mark.parametrize("seed", range(len(LAYOUTS)))
def test_every_layout_has_icdars_area_and_words_that_do_not_overlap(seed):
    rng = np.random.RandomState(seed)
    page = Page(rng.uniform(*LAYOUTS[seed].aspects), find_fonts(), rng)
    LAYOUTS[seed].fill(page)
    assert page.width * page.height == pytest.approx(1280 * 720, rel=0.01)
    boxes = np.array(page.boxes)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    holds = ((boxes[:, None, :2] < centres) & (centres < boxes[:, None, 2:])).all(axis=2)
    assert len(boxes) and np.array_equal(holds, np.eye(len(boxes)))


@pytest.mark.parametrize("seed", range(6))
def test_a_box_stays_close_around_its_word_on_a_warped_page(seed, monkeypatch):
    def one_word(page):
        page.draw.rectangle((0, 0, page.width, page.height), "white")
        page.ink = (0, 0, 0)
        page.word("Height", 400, 450, page.font(50, 50))

    monkeypatch.setattr(rendered_pages, "LAYOUTS", [Layout(one_word, 1, (1, 1))])
    image, (quad,), texts = render_page(find_fonts(), np.random.RandomState(seed))
    middle = image[300:600, 300:700, 1]
    ink = np.argwhere(middle < 0.5 * np.median(middle))[:, ::-1] + 300
    depths = [cv2.pointPolygonTest(quad.astype("f"), point.tolist(), True) for point in ink]
    assert texts == ["Height"] and min(depths) >= -1
    assert cv2.contourArea(quad.astype("f")) < 1.5 * np.prod(cv2.minAreaRect(ink.astype("f"))[1])


def test_pages_repeat_and_join_the_training_set(tmp_path, capsys):
    write_words(tmp_path / "data", {"train": 3, "test": 1})
    pages = tmp_path / "data/rendered"
    assert render_pages.main(["--out", str(pages), "--count=2"]) == 0
    assert render_pages.main(["--out", str(tmp_path / "again"), "--count=1"]) == 0
    for name in ("page_1.jpg", "gt_page_1.txt"):
        assert (pages / name).read_bytes() == (tmp_path / "again" / name).read_bytes()
    cfg = load_config("pixellink/demo", {"dataset.dataset_path": str(tmp_path / "data")})
    (imdb,) = open_training_sets(cfg)
    assert len(imdb) == 5 and not any(imdb.inspect(index) for index in range(5))
    assert render_pages.main(["--out", str(pages)]) == 1
    assert "is not empty" in capsys.readouterr().err


def test_a_font_folder_gives_its_latin_fonts(tmp_path, capsys):
    usual = find_fonts()
    latin = write(tmp_path / "fonts/a/Mine.TTF", usual[1].read_bytes())
    write(tmp_path / "fonts/maths.ttf", usual[1].with_name("cmex10.ttf").read_bytes())
    assert find_fonts(tmp_path / "fonts") == [*usual, latin]
    write(tmp_path / "fonts/broken.ttf", "text")
    assert (
        render_pages.main(["--out", str(tmp_path / "o"), "--fonts", str(tmp_path / "fonts")]) == 1
    )
    assert "broken.ttf: is not a font" in capsys.readouterr().err
