"""Unicode can write é as one character or as two. macOS names files one way, and people type the other."""

import unicodedata


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def both_forms(text: str) -> set[str]:
    return {text, composed(text), unicodedata.normalize("NFD", text)}
