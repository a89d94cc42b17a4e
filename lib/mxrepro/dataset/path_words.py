"""The words in the names of folders, and comparing paths by their names."""

import re
from itertools import takewhile

Folder = tuple[str, ...]  # The names on the way down from the data's root.

# Words that only tell the kind of a folder's files. They are no part of an id.
IMAGE_WORDS = r"(?:jpeg)?images?|imgs?|im|pictures?|photos?|rgb|inputs?"
LABEL_WORDS = (
    r"ground[-_ ]?truths?|truth|gts?|labels?|ann(?:otation)?s?|xmls?|txts?|zip|targets?"
    r"|localization|transcription|masks?|alphas?|mattes?|segs?|segmentation(?:s|class)?"
    r"|pixelwisegt-new-png"
)
KIND_WORDS = f"{IMAGE_WORDS}|{LABEL_WORDS}"


def without_words(name: str, words: str) -> str:
    shorter = re.sub(rf"(?i)(?:^|[-_ .])(?:{words})(?=$|[-_ .])", "", name)
    return name if shorter == name else shorter.strip("-_ .")


def shared_start(*folders: Folder) -> int:
    """Return how many names all of the paths start with in common."""
    levels = zip(*folders, strict=False)
    return len(list(takewhile(lambda names: len({*names}) == 1, levels)))


def shared_end(first: Folder, second: Folder) -> int:
    return shared_start(first[::-1], second[::-1])
