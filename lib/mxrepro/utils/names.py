"""When two spellings are the same name."""

import unicodedata


def class_key(name: str) -> str:
    """Return `name` without its letter case, spacing and choice of Unicode form."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
