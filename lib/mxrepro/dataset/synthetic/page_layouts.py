"""The kinds of printed matter: documents, tables, receipts and banners."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.ImageFont import FreeTypeFont

from mxrepro.dataset.synthetic.page_canvas import Page, Rect, random_colors
from mxrepro.dataset.synthetic.page_photo import mottle
from mxrepro.dataset.synthetic.rendered_text import (
    random_number,
    random_price,
    random_sentence,
    random_title,
    random_word,
)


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
            texture = mottle(int(rect.width), int(rect.height), rng.randint(2, 40), rng)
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
