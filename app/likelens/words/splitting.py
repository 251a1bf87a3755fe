"""Splits text into words, in a form in which case and accents make no difference."""

import html
import re
import unicodedata

_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")  # Japanese and Indic marks are part of the letter
_TRADE_MARKS = re.compile("[\u2122\u2120]")  # these would decompose into letters
_PLAIN = str.maketrans(
    {"\u00f8": "o", "\u0142": "l", "\u0111": "d", "\u0131": "i", "\u00e6": "ae", "\u0153": "oe", "\u00ad": ""}
    | dict.fromkeys("\u2010\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
)
# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean, in which no space need end a word.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3"
    "\U00020000-\U000323af]+"
)
_LETTERS = r"\w\u0900-\u0963\u0966-\u0dff"  # \w alone would end a word at each Indic vowel sign
_COMPOUND = re.compile(rf"[{_LETTERS}]+(?:(?:[-']|(?<=\d)[./](?=\d))[{_LETTERS}]+)*")
_NAME_PART = re.compile(rf"[{_LETTERS}\u0e00-\u0eff]+|[+#]")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_JOINT, _LOOSE_JOINT = re.compile("[-']"), re.compile(r"(?<!\d)[-']|[-'](?!\d)")
_DIGIT = re.compile(r"\d")
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")


def stored_words(text: str) -> set[str]:
    """Every word by which a text can be found. A compound such as AB-1234 counts whole and in its parts."""
    compounds, runs = _split(html.unescape(_TAG.sub(" ", text)) if "<" in text or "&" in text else text)
    words = set(compounds)
    for compound in [each for each in words if "-" in each or "'" in each]:
        words.remove(compound)
        words.update(_JOINT.split(compound), [_joined(compound)])
    for run in runs:
        words.update(run, _pairs(run))
    return words


def sought_words(phrase: str) -> list[str]:
    """The words that a text must have to match. A code must be there whole, but a hyphen between words is a space."""
    compounds, runs = _split(phrase)
    parts = (part for each in compounds for part in ([each] if _DIGIT.search(each) else each.split("-")))
    return list(dict.fromkeys([*map(_joined, parts), *(pair for run in runs for pair in _pairs(run) or [run])]))


def name_form(text: str) -> str:
    """Two titles or codes are the same if this is. It keeps + and #, which tell one model from another."""
    folded = _folded(text)
    return " ".join(_NAME_PART.findall(folded)) or folded.strip()


def is_code(word: str) -> bool:
    """Whether it looks like a SKU or a barcode, rather than a year or a size."""
    return len(word) >= (8 if word.isdecimal() else 5) and bool(_DIGIT.search(word))


def _folded(text: str) -> str:
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", _TRADE_MARKS.sub(" ", text)).casefold()
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", decomposed)).translate(_PLAIN)
    return text.lower().replace("_", " ")


def _split(text: str) -> tuple[list[str], list[str]]:
    """The words and compounds, and the runs of unspaced script."""
    text = _folded(text)
    if "," in text:
        text = _DECIMAL_COMMA.sub(".", text)
    if text.isascii():
        return _COMPOUND.findall(text), []
    return _COMPOUND.findall(_UNSPACED.sub(" ", text)), _UNSPACED.findall(text)


def _joined(compound: str) -> str:
    """AB-1234 is AB1234, but 12-3 is not 1-23."""
    return _LOOSE_JOINT.sub("", compound)


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(len(run) - 1)]
