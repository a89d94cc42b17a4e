"""Fonts and random text for rendered pages."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import ImageFont

from mxrepro.errors import DataError
from mxrepro.utils.files import files_under, require_folder

# None stands for the font that is built into Pillow.
FontFile = Path | None

_MATPLOTLIB_FONTS = (
    "DejaVuSans.ttf",
    "DejaVuSans-*.ttf",
    "DejaVuSansMono*.ttf",
    "DejaVuSerif.ttf",
    "DejaVuSerif-*.ttf",
    "STIXGeneral*.ttf",
    "cmr10.ttf",
    "cmb10.ttf",
    "cmss10.ttf",
    "cmtt10.ttf",
)
_COMMON_WORDS = """
the of and to a in is that for it as was with be by on not he I this are or his from at which but
have an had they you were their one all we can her has there been if more when will would who so no
time people year way day world life hand part place work week point number group problem fact
company system program question government night home water room area money story month right study
book job business issue side service friend power hour line member city community name team minute
information office health history result change morning reason research education report market
price total order date invoice account payment balance customer street road station open sale free
coffee milk bread cheese apple chicken rice juice paper ticket cash card tax change thank welcome
make know take come think look want give find tell become leave provide include continue follow
good new first last long great little other large small next early young important public available
quality quickly highly usually experience development international equipment analysis figure table
"""
_WORDS = _COMMON_WORDS.split()
_ONSETS = "b c d f g h j k l m n p qu r s t v w y z br ch cl gr pl pr sp st th tr"
_VOWELS = "a a e e e i i o o u y ea ou io"
_ENDINGS = "s n r l t d m x ng nd st ly ed er tion ment"


def _has_latin_letters(path: Path) -> bool:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(str(path))
    except (OSError, RuntimeError) as cause:
        raise DataError(f"{path}: is not a font that FreeType reads; remove it") from cause
    # A symbol font may put other glyphs at the letters' codes, with names such as "alpha".
    # A font that stores no glyph names gets ones that start with "uni".
    for letter in "AZaegz":
        index = font.get_char_index(ord(letter))
        name = font.get_glyph_name(index)
        if not index or not (name == letter or name.startswith("uni")):
            return False
    return True


def find_fonts(folder: Path | None = None) -> list[FontFile]:
    """Return Pillow's font, Matplotlib's text fonts, and the Latin fonts below `folder`."""
    import matplotlib  # Slow to import, and needed only for its fonts.

    shipped = Path(matplotlib.get_data_path(), "fonts/ttf")
    fonts = [path for pattern in _MATPLOTLIB_FONTS for path in sorted(shipped.glob(pattern))]
    if folder:
        require_folder(folder)
        files = [path for path in files_under(folder) if path.suffix.lower() in (".ttf", ".otf")]
        latin = [path for path in files if _has_latin_letters(path)]
        if not latin:
            raise DataError(f"{folder}: has no .ttf or .otf font with Latin letters; add one")
        fonts += latin
    return [None, *fonts]


@lru_cache(maxsize=64)
def load_font(file: FontFile, size: int) -> ImageFont.FreeTypeFont:
    """Return a font whose em is `size` pixels."""
    if file is not None:
        return ImageFont.truetype(file, size, layout_engine=ImageFont.Layout.BASIC)
    font = ImageFont.load_default(size)
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font


def _pick(options: list[str], rng: np.random.RandomState) -> str:
    return options[rng.randint(len(options))]


def random_word(rng: np.random.RandomState) -> str:
    """Return a common English word, or one that is made of syllables."""
    if rng.rand() < 0.7:
        return _WORDS[int(len(_WORDS) * rng.rand() ** 1.5)]  # The first are the most frequent.
    word = ""
    for _ in range(rng.randint(1, 4)):
        word += _pick(_ONSETS.split(), rng) + _pick(_VOWELS.split(), rng)
    return word + _pick(_ENDINGS.split(), rng)


def random_price(rng: np.random.RandomState) -> str:
    return f"{_pick(['', '', '$'], rng)}{10 ** rng.uniform(-0.3, 3.5):,.2f}"


def random_number(rng: np.random.RandomState) -> str:
    """Return a count, a price, a date, a time, a percentage or a code."""
    forms = [
        str(int(10 ** rng.uniform(0, 6))),
        random_price(rng),
        f"{rng.randint(1, 29):02}/{rng.randint(1, 13):02}/{rng.randint(1950, 2040)}",
        f"{rng.randint(24)}:{rng.randint(60):02}",
        f"{rng.randint(100)}%",
        f"{random_word(rng)[:3].upper()}-{rng.randint(10_000)}",
    ]
    return _pick(forms, rng)


def random_sentence(rng: np.random.RandomState) -> list[str]:
    """Return the words of a sentence, each with its punctuation."""
    words: list[str] = []
    for _ in range(rng.randint(4, 18)):
        word = random_number(rng) if rng.rand() < 0.05 else random_word(rng)
        if not words or rng.rand() < 0.07:
            word = word.capitalize()
        if rng.rand() < 0.12:
            word = _pick(["{},", "{},", "{},", "{};", "{}:", "({})", '"{}"', "{}'s"], rng).format(
                word
            )
        words.append(word)
    return [*words, random_word(rng) + _pick([*"....?!"], rng)]


def random_title(count: int, rng: np.random.RandomState) -> list[str]:
    """Return `count` words, all in capitals, capitalised or in small letters."""
    change_case = [str.upper, str.capitalize, str.lower][rng.choice(3, p=[0.45, 0.45, 0.1])]
    words = [random_number(rng) if rng.rand() < 0.08 else random_word(rng) for _ in range(count)]
    return [change_case(word) for word in words]
