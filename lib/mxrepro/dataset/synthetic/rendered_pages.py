"""Generated printed matter in the ICDAR 2015 format: documents, receipts, tables and banners.

Every page has the area of an ICDAR 2015 image, because a training crop is a share of that area.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw
from PIL.ImageFont import FreeTypeFont

from mxrepro.dataset.synthetic.rendered_text import (
    FontFile,
    find_fonts,
    load_font,
    random_number,
    random_price,
    random_sentence,
    random_title,
    random_word,
)
from mxrepro.errors import DataError
from mxrepro.utils.console import progress

AREA = 1280 * 720
# A word lower than this many pixels is illegible, and is marked as "do not care".
MIN_HEIGHT = 8
_DONT_CARE = "###"

Color = tuple[int, ...]


class Rect(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top


class Page:
    """An image that is being printed on, with the upright box and the text of each word."""

    def __init__(self, aspect: float, fonts: Sequence[FontFile], rng: np.random.RandomState):
        self.fonts = fonts
        self.rng = rng
        self.width = round(math.sqrt(AREA * aspect))
        self.height = round(AREA / self.width)
        self.paper, self.ink = random_colors(rng, plain_share=0.7)
        self.image = Image.new("RGB", (self.width, self.height), self.paper)
        self.draw = ImageDraw.Draw(self.image)
        self.boxes: list[Rect] = []
        self.words: list[str] = []

    def body(self) -> Rect:
        """Return the page without random margins."""
        x, y = self.rng.uniform(0.02, 0.1, 2) * min(self.width, self.height)
        return Rect(x, y, self.width - x, self.height - y)

    def font(self, smallest: float, largest: float) -> FreeTypeFont:
        """Return a random font, with a size in pixels that is uniform on a log scale."""
        size = math.exp(self.rng.uniform(math.log(smallest), math.log(largest)))
        return load_font(self.fonts[self.rng.randint(len(self.fonts))], round(size))

    def panel(self, rect: Rect, plain_share: float = 0.1) -> None:
        """Fill `rect` with a new color, and change to an ink that shows on it."""
        paper, self.ink = random_colors(self.rng, plain_share)
        self.draw.rectangle(rect, paper)

    def rule(self, left: float, right: float, y: float) -> None:
        """Draw a solid or dashed horizontal line."""
        thickness = self.rng.randint(1, 4)
        if self.rng.rand() < 0.6:
            self.draw.line((left, y, right, y), self.ink, thickness)
            return
        dash = self.rng.randint(2, 12)
        for x in np.arange(left, right - dash, 2 * dash):
            self.draw.line((x, y, x + dash - 1, y), self.ink, thickness)

    def word(self, text: str, x: float, baseline: float, font: FreeTypeFont) -> None:
        x = round(x)
        baseline = round(baseline)
        self.draw.text((x, baseline), text, self.ink, font, anchor="ls")
        left, top, right, bottom = font.getbbox(text, anchor="ls")
        # As in ICDAR's ground truth, a box has the word's punctuation and a small margin.
        margin = min(0.1 * font.size, 1 + 0.05 * font.size)
        box = Rect(
            x + left - margin / 4,
            baseline + top - margin,
            x + right + margin / 4,
            baseline + bottom + margin,
        )
        self.boxes.append(box)
        self.words.append(text)

    def line(self, words: Sequence[str], rect: Rect, font: FreeTypeFont, align: str) -> int:
        """Print as many words as fit along the top of `rect`, and return their number.

        `align` is left, center, right or justify.
        """
        space = max(font.getlength(" "), 0.28 * font.size)
        widths: list[float] = []
        for text in words:
            width = font.getlength(text)
            if sum(widths) + space * len(widths) + width > rect.width:
                break
            widths.append(width)
        slack = rect.width - sum(widths) - space * (len(widths) - 1)
        if align == "justify" and 1 < len(widths) < len(words):
            space += min(slack / (len(widths) - 1), font.size)
        x = rect.left + slack * {"center": 0.5, "right": 1}.get(align, 0)
        for text, width in zip(words, widths, strict=False):
            self.word(text, x, rect.top + 0.9 * font.size, font)
            x += width + space
        return len(widths)

    def text(self, words: Sequence[str], rect: Rect, font: FreeTypeFont, align: str) -> float:
        """Wrap words into `rect` until it is full, and return the y below the last line."""
        line_height = font.size * self.rng.uniform(1.2, 1.7)
        y = rect.top
        while words and y + 1.2 * font.size <= rect.bottom:
            count = self.line(words, rect._replace(top=y), font, align)
            words = words[max(count, 1) :]  # A word that is wider than the line is skipped.
            if count:
                y += line_height
        return y


def random_colors(rng: np.random.RandomState, plain_share: float) -> tuple[Color, Color]:
    """Return a paper and an ink. `plain_share` of them are near black on near white."""
    if rng.rand() < plain_share:
        paper = np.minimum(rng.randint(215, 275) - rng.randint(0, 15, 3), 255)
        ink = np.maximum(rng.randint(-30, 70) + rng.randint(0, 20, 3), 0)
        return tuple(paper.tolist()), tuple(ink.tolist())
    while True:
        paper, ink = rng.randint(-60, 316, (2, 3)).clip(0, 255)
        if abs(np.dot(paper - ink, [0.3, 0.59, 0.11])) > 90:
            return tuple(paper.tolist()), tuple(ink.tolist())


def _mottle(width: int, height: int, cells: int, rng: np.random.RandomState) -> np.ndarray:
    """Return smooth (height, width, 3) uint8 noise with `cells` blobs along each side."""
    coarse = rng.randint(0, 256, (cells, cells, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def _barcode(page: Page, rect: Rect) -> None:
    """Draw bars, or a square code of random cells."""
    width = int(rect.width)
    height = int(rect.height)
    shape = (1, max(width // page.rng.randint(2, 5), 1))
    if page.rng.rand() < 0.4:
        width = height = min(width, height)
        shape = (25, 25)
    mask = Image.fromarray(page.rng.rand(*shape) < 0.5).resize((width, height))
    page.image.paste(page.ink, (int(rect.left), int(rect.top)), mask)


def _figure(page: Page, rect: Rect) -> None:
    """Fill `rect` with something that is not text: a code, a chart, or shapes on a texture."""
    rng = page.rng
    if min(rect.width, rect.height) < 20:
        return
    kind = rng.choice(["barcode", "chart", "shapes", "texture"])
    color = random_colors(rng, 0)[0]
    if kind == "barcode":
        _barcode(page, rect)
    elif kind == "chart":
        xs, step = np.linspace(rect.left, rect.right, rng.randint(4, 20), False, retstep=True)
        for x in xs:
            top = rng.uniform(rect.top, rect.bottom)
            page.draw.rectangle((x, top, x + 0.7 * step, rect.bottom), color)
        page.draw.rectangle(rect, outline=page.ink)
    else:
        if kind == "texture":
            texture = _mottle(int(rect.width), int(rect.height), rng.randint(2, 40), rng)
            page.image.paste(Image.fromarray(texture), (int(rect.left), int(rect.top)))
        for _ in range(rng.randint(1, 9)):
            radius = rng.uniform(0.1, 0.5) * min(rect.width, rect.height)
            x = rng.uniform(rect.left + radius, rect.right - radius)
            y = rng.uniform(rect.top + radius, rect.bottom - radius)
            fill = random_colors(rng, 0)[0] if rng.rand() < 0.7 else None
            corners = int(rng.choice([3, 4, 5, 6, 40]))
            page.draw.regular_polygon((x, y, radius), corners, rng.randint(90), fill, color, 3)


def _table(page: Page, rect: Rect, font: FreeTypeFont) -> None:
    rng = page.rng
    columns = max(int(rect.width / font.size / rng.uniform(6, 12)), 1)
    xs = np.linspace(rect.left, rect.right, columns + 1)
    row_height = font.size * rng.uniform(1.5, 2.6)
    numeric = rng.rand(columns) < 0.5
    ruling = rng.choice(["grid", "rows", "none"])
    for row in range(int(rect.height / row_height)):
        top = rect.top + row * row_height
        for column in range(columns):
            cell = Rect(xs[column], top, xs[column + 1], top + row_height)
            if ruling == "grid":
                page.draw.rectangle(cell, outline=page.ink)
            elif ruling == "rows":
                page.draw.line((cell.left, cell.bottom, cell.right, cell.bottom), page.ink)
            inset = 0.4 * font.size
            text_top = top + (row_height - 1.15 * font.size) / 2
            inner = Rect(cell.left + inset, text_top, cell.right - inset, cell.bottom)
            if row > 0 and numeric[column]:
                page.line([random_number(rng)], inner, font, "right")
            elif rng.rand() < 0.9:
                page.line(random_title(rng.randint(1, 3), rng), inner, font, "left")


def _column(page: Page, rect: Rect, font: FreeTypeFont) -> None:
    """Fill `rect` with paragraphs, headings, tables, figures and rules."""
    rng = page.rng
    align = rng.choice(["left", "justify"])
    y = rect.top
    while y + 2 * font.size < rect.bottom:
        rest = rect._replace(top=y)
        block = rest._replace(bottom=min(y + rng.uniform(80, 320), rect.bottom))
        kind = rng.choice(
            ["paragraph", "heading", "table", "figure", "form", "gap"],
            p=[0.5, 0.18, 0.07, 0.1, 0.08, 0.07],
        )
        if kind == "paragraph":
            words = [word for _ in range(rng.randint(1, 5)) for word in random_sentence(rng)]
            y = page.text(words, rest, font, align)
        elif kind == "heading":
            heading_font = page.font(1.1 * font.size, 2 * font.size)
            y = page.text(random_title(rng.randint(1, 5), rng), rest, heading_font, "left")
        elif kind == "form":
            page.line([random_word(rng).capitalize() + ":"], rest, font, "left")
            y += 1.3 * font.size
            page.rule(rect.left, rect.right, y)
        else:
            if kind == "table":
                _table(page, block, font)
            elif kind == "figure":
                _figure(page, block)
            y = block.bottom
        y += font.size * rng.uniform(0.4, 1.5)


def _headline(page: Page, rect: Rect) -> float:
    """Print a title at the top of `rect`, at times on a colored band. Return the y below it."""
    rng = page.rng
    font = page.font(28, min(130, rect.width / 6))
    band = rect._replace(bottom=rect.top + font.size * rng.choice([1.3, 3]))
    ink = page.ink
    if rng.rand() < 0.3:
        page.panel(band._replace(left=0, right=page.width))
    page.text(random_title(rng.randint(1, 7), rng), band, font, rng.choice(["left", "center"]))
    page.ink = ink
    return band.bottom + 15


def document(page: Page) -> None:
    rng = page.rng
    body = page.body()
    if rng.rand() < 0.6:
        body = body._replace(top=_headline(page, body))
    font = page.font(11, 40)
    most_columns = np.clip(body.width // (14 * font.size), 1, 4)
    columns = rng.randint(most_columns) + 1
    gutter = font.size * rng.uniform(1.2, 3)
    step = (body.width + gutter) / columns
    for column in range(columns):
        left = body.left + column * step
        _column(page, body._replace(left=left, right=left + step - gutter), font)


def spreadsheet(page: Page) -> None:
    body = page.body()
    _table(page, body._replace(top=_headline(page, body)), page.font(11, 32))


def receipt(page: Page) -> None:
    rng = page.rng
    body = page.body()
    font = page.font(max(body.width / 32, 12), body.width / 14)
    y = page.text(random_title(2, rng), body, page.font(font.size, 2.2 * font.size), "center")
    line_height = font.size * rng.uniform(1.2, 1.8)
    change_case = str.upper if rng.rand() < 0.6 else str.capitalize
    while y + 3 * line_height < body.bottom:
        row = body._replace(top=y)
        kind = rng.choice(["item", "note", "rule", "code", "gap"], p=[0.6, 0.18, 0.1, 0.02, 0.1])
        if kind == "item":
            price = random_price(rng)
            name = [change_case(random_word(rng)) for _ in range(rng.randint(1, 4))]
            name_end = row.right - font.getlength(price) - font.size
            page.line(name, row._replace(right=name_end), font, "left")
            page.line([price], row, font, "right")
        elif kind == "note":
            page.line([*random_title(rng.randint(3), rng), random_number(rng)], row, font, "center")
        elif kind == "rule":
            page.rule(row.left, row.right, y + line_height / 2)
        elif kind == "code":
            _barcode(page, row._replace(bottom=y + 2.5 * line_height))
            y += 2 * line_height
        y += line_height


def banner(page: Page) -> None:
    """Print a few lines of large words, as on a banner, a poster or a slide."""
    rng = page.rng
    page.panel(Rect(0, 0, page.width, page.height), plain_share=0.25)
    body = page.body()
    if body.width > body.height and rng.rand() < 0.4:
        logo_end = body.left + min(body.height, body.width / 4)
        _figure(page, body._replace(right=logo_end))
        body = body._replace(left=logo_end + 30)
    align = rng.choice(["left", "center"])
    y = body.top
    while body.bottom - y > 50:
        largest = min(220, (body.bottom - y) / 1.25, body.width / 4)
        font = page.font(max(largest / 4, 18), largest)
        if y > body.top and rng.rand() < 0.2:
            page.panel(Rect(body.left - 10, y, page.width, page.height))
        block = body._replace(top=y, bottom=min(y + 3.2 * font.size, body.bottom))
        y = page.text(random_title(rng.randint(1, 7), rng), block, font, align)
        y += font.size * rng.uniform(0.1, 1)


class Layout(NamedTuple):
    """`aspects` is the range of the page's width over its height."""

    fill: Callable[[Page], None]
    share: float
    aspects: tuple[float, float]


LAYOUTS = (
    Layout(document, 0.35, (0.65, 0.8)),
    Layout(document, 0.1, (1, 1.8)),
    Layout(spreadsheet, 0.1, (0.7, 1.6)),
    Layout(receipt, 0.17, (0.2, 0.55)),
    Layout(banner, 0.15, (2, 6)),
    Layout(banner, 0.13, (0.6, 1.8)),
)


def _warp(
    image: np.ndarray, quads: np.ndarray, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Lay the page on a surface: turned, seen at an angle, and with narrower or wider letters."""
    height, width = image.shape[:2]
    size = np.array([width, height])
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size
    angle = math.radians(rng.normal(0, rng.choice([1, 5])))
    rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    moved = ((corners - size / 2) * rng.uniform([0.75, 0.9], 1.05)) @ rotation + size / 2
    moved += rng.normal(0, rng.choice([0.002, 0.03]) * size.min(), (4, 2))
    matrix = cv2.getPerspectiveTransform(corners.astype(np.float32), moved.astype(np.float32))
    surface = _mottle(width, height, rng.randint(2, 30), rng) // rng.randint(2, 8)
    surface += np.uint8(rng.randint(128))
    cv2.warpPerspective(image, matrix, (width, height), surface, borderMode=cv2.BORDER_TRANSPARENT)
    if len(quads):
        # OpenCV maps pixel centres, which lie half a pixel inside the boxes' edges.
        quads = cv2.perspectiveTransform(quads - 0.5, matrix) + 0.5
    return surface, quads


def _degrade(image: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Add uneven light, blur, the paper's grain and the sensor's noise."""
    height, width = image.shape[:2]
    coarse = rng.uniform(1 - rng.uniform(0, 0.45), 1.05, (4, 4)).astype(np.float32)
    light = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    grain = rng.normal(0, rng.uniform(0, 0.03), (height // 4, width // 4)).astype(np.float32)
    light = cv2.add(light, cv2.resize(grain, (width, height)))
    pixels = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.2, 1)) * light[..., None]
    noise = np.random.default_rng(rng.randint(1 << 31)).standard_normal(image.shape, np.float32)
    pixels = pixels + rng.uniform(0, 7) * noise
    return pixels.clip(0, 255).astype(np.uint8)


def render_page(
    fonts: Sequence[FontFile], rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return (H, W, 3) R, G, B pixels, the words' (N, 4, 2) clockwise corners, and their texts."""
    layout = LAYOUTS[rng.choice(len(LAYOUTS), p=[layout.share for layout in LAYOUTS])]
    page = Page(rng.uniform(*layout.aspects), fonts, rng)
    layout.fill(page)
    image = np.asarray(page.image)
    quads = np.reshape(page.boxes, (-1, 4))[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
    if rng.rand() < 0.6:
        image, quads = _warp(image, quads, rng)
    if rng.rand() < 0.7:  # The rest stay clean, like a screenshot or a rendered PDF.
        image = _degrade(image, rng)

    inside = quads.clip(0, (page.width, page.height))
    is_cut = np.abs(inside - quads).max(axis=(1, 2)) > 2
    is_tiny = np.linalg.norm(quads[:, 3] - quads[:, 0], axis=1) < MIN_HEIGHT
    is_visible = np.ptp(inside, axis=1).min(axis=1) >= 2
    texts = np.where(is_cut | is_tiny, _DONT_CARE, page.words)
    return image, inside[is_visible].round().astype(int), texts[is_visible].tolist()


def write_pages(folder: Path, count: int, seed: int = 0, font_folder: Path | None = None) -> None:
    """Write `page_<n>.jpg` and `gt_page_<n>.txt`. A page depends on the seed and its number."""
    fonts = find_fonts(font_folder)
    if folder.is_dir() and any(folder.iterdir()):
        raise DataError(f"{folder}: is not empty; choose a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    for number in progress(range(1, count + 1), "rendering", count):
        rng = np.random.RandomState([seed, number])
        image, quads, texts = render_page(fonts, rng)
        rows = []
        for quad, text in zip(quads, texts, strict=True):
            rows.append(",".join([*map(str, quad.flat), text]) + "\n")
        Image.fromarray(image).save(folder / f"page_{number}.jpg", quality=rng.randint(40, 96))
        (folder / f"gt_page_{number}.txt").write_text("".join(rows))
