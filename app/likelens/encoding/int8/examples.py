"""Phrases that show a text tower's int8 build the range of its inputs. None of them is used to test it."""

from itertools import cycle, islice

SENTENCES = (
    "A man in a blue shirt is riding his horse along the shore while the sun goes down.",
    "Three women sit at a wooden table, eating pizza and drinking wine in a busy restaurant.",
    "There is a small bathroom with a white sink, a toilet and a mirror next to the window.",
    "an aeroplane flies over snowy mountains",
    "Some children play football on the grass, and a crowd of people watches them from behind a fence.",
    "a close-up of a bowl of soup with carrots, broccoli and bread on top of the counter",
    "The train has stopped at the station, where nobody is waiting.",
    "giraffes and zebras standing together near some trees",
    "an empty living room that has a sofa, a television and shelves full of books",
    "Men's waterproof hiking jacket, size XL, dark green (2024 model)",
    "Organic whole milk 3.5%, 1 litre",
    "USB-C charger 65W / 2 ports, EU plug #A2663",
    "oil painting of a sailing ship in the style of Van Gogh",
    "screenshot of an invoice dated 12/03/2021 for $1,499.00",
    "the Eiffel Tower",
    "Where did I park my motorbike?",
    "robe d'été à fleurs pour une petite fille",
    "Ölfilter für einen alten Traktor",
    "un niño jugando con su pelota en el parque",
    "старинные часы на стене",
    "青い傘をさした女の人",
    "طبق من الفاكهة",
    "나무 의자",
    "birthday 🎂🎈",
    *("bananas", "kitten", "gold ring", "sad", "7", "?"),
)
STRETCHES = 64


def example_phrases() -> list[str]:
    """The sentences, and stretches of their words that start and end anywhere, as hasty phrases do."""
    words = " ".join(SENTENCES).split()
    lengths = islice(cycle((1, 2, 3, 5, 8, 13, 80)), STRETCHES)
    starts = range(0, len(words), len(words) // STRETCHES)
    return [
        *SENTENCES,
        *(" ".join(words[start : start + length]) for start, length in zip(starts, lengths, strict=False)),
    ]
