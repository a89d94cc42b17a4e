"""A page to print words on, which records the box of each word."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from PIL.ImageFont import FreeTypeFont

from mxrepro.dataset.synthetic.rendered_text import FontFile, load_font

# Every page has the area of an ICDAR 2015 image, because a training crop is a share of that area.
AREA = 1280 * 720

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
