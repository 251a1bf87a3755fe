"""The offers of a Google Merchant Center feed in RSS or Atom."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, iterparse

from likelens.sources.manifests.text_files import invalid_manifest

OFFERS = ("item", "entry", "product")
DEEPEST = 32


def offers(path: Path) -> Iterator[dict[str, Any]]:
    """An element that is repeated becomes a list, and one with parts, such as `shipping`, an object."""
    opened: list[Element] = []
    try:
        with path.open("rb") as file:
            for event, element in iterparse(file, ("start", "end")):
                if event == "start":
                    if not opened and _name(element) not in ("rss", "feed", "rdf"):
                        raise ParseError(f"it starts with <{_name(element)}>, and not with <rss> or <feed>")
                    if len(opened) > DEEPEST:
                        raise ParseError("it is nested too deep")
                    opened.append(element)
                elif _name(opened.pop()) in OFFERS and len(opened) in (1, 2):
                    yield _parts(element)
                    opened[-1].remove(element)
    except (ParseError, ValueError, LookupError) as error:
        raise invalid_manifest(path, f"it is not a whole Google Merchant feed ({error}). Export it again.") from error
    except OSError as error:
        raise invalid_manifest(path, f"cannot read the file ({error.strerror}). Check the path.") from error


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _parts(element: Element) -> dict[str, Any]:
    """Google's own elements replace those of RSS and Atom, which have a `title` and an `id` too."""
    found: dict[bool, dict[str, list[Any]]] = {False: {}, True: {}}
    for part in element:
        if value := _parts(part) if len(part) else (part.text or part.get("href") or "").strip():
            found["base.google.com" in part.tag].setdefault(_name(part), []).append(value)
    return {name: values if values[1:] else values[0] for name, values in (found[False] | found[True]).items()}
