"""Drawn screenshots, forms and tickets. Those of one template differ in a few characters of one field, and no more.

The thresholds were chosen on TUNING. HELD_OUT has other layouts, sizes and type, and is for reporting.
"""

import io
from collections.abc import Iterator
from functools import lru_cache
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from harness.edits import encoded

Box = tuple[float, float, float, float]  # in shares of the page
WORDS = ("Account", "Total", "Reference", "Date of issue", "Seat", "Paid to", "Order", "Balance due", "Gate", "Phone")
THEMES = {"light": ("white", "#111", "#e4e7ec"), "dark": ("#15171c", "#d8dade", "#30343d")}  # paper, ink, panel


class Template(NamedTuple):
    size: tuple[int, int]
    type_size: int
    fields: Box  # the part of the page that they fill
    rows: int
    columns: int = 1
    style: str = "plain"  # or "ruled", "boxed" or "bubbles"
    photo: Box | None = None
    medium: str = "PNG"  # or "JPEG" or "scan"


TUNING = {
    "payment": Template((1080, 2340), 46, (0.05, 0.38, 0.95, 0.78), 6, style="ruled"),
    "chat": Template((750, 1334), 28, (0.04, 0.12, 0.96, 0.9), 9, style="bubbles", medium="JPEG"),
    "form": Template((1240, 1754), 21, (0.08, 0.12, 0.92, 0.9), 14, 2, "boxed", medium="scan"),
    "table": Template((1920, 1080), 14, (0.02, 0.12, 0.98, 0.96), 30, 7, "boxed"),
    "post": Template((1080, 1350), 32, (0.04, 0.88, 0.96, 0.98), 2, photo=(0, 0.08, 1, 0.86), medium="JPEG"),
    "stub": Template((600, 260), 16, (0.4, 0.2, 0.96, 0.9), 4, photo=(0.02, 0.15, 0.36, 0.95)),
    "poster": Template((900, 1200), 44, (0.1, 0.7, 0.9, 0.9), 2, photo=(0, 0, 1, 1), medium="JPEG"),
    "voucher": Template((1000, 640), 36, (0.3, 0.4, 0.9, 0.8), 3, photo=(0, 0, 1, 1)),
}
HELD_OUT = {
    "transfer": Template((1170, 2532), 42, (0.06, 0.2, 0.94, 0.6), 8),
    "messages": Template((828, 1792), 30, (0.03, 0.1, 0.97, 0.7), 8, style="bubbles"),
    "dashboard": Template((1440, 900), 13, (0.2, 0.15, 0.97, 0.9), 18, 4, "ruled", medium="JPEG"),
    "slide": Template((1280, 720), 30, (0.05, 0.25, 0.5, 0.85), 5, photo=(0.55, 0.15, 1, 1)),
    "invoice": Template((1654, 2339), 27, (0.1, 0.3, 0.9, 0.8), 20, 2, "ruled", medium="scan"),
    "application": Template((1275, 1650), 22, (0.06, 0.3, 0.94, 0.94), 10, 3, "boxed", (0.74, 0.1, 0.94, 0.28), "scan"),
    "receipt": Template((384, 900), 18, (0.05, 0.12, 0.95, 0.9), 22, medium="JPEG"),
    "boarding pass": Template((1500, 600), 28, (0.03, 0.25, 0.97, 0.9), 3, 3, "boxed"),
    "concert ticket": Template((1200, 500), 24, (0.68, 0.2, 0.98, 0.9), 4, photo=(0, 0, 0.65, 1), medium="JPEG"),
    "gift card": Template((1012, 638), 30, (0.4, 0.6, 0.95, 0.92), 2, photo=(0, 0, 1, 1), medium="JPEG"),
}


def scene(seed, size=(320, 240)):
    """Shapes of many sizes, which gives detail at every scale as a photo has."""
    random, image = Random(seed), Image.new("RGB", size, "gray")
    pen = ImageDraw.Draw(image)
    for number in range(size[0] * size[1] // 120):
        centre = random.uniform(0, size[0]), random.uniform(0, size[1])
        pen.circle(centre, 4 + 60 / (1 + number / 20), tuple(random.randrange(256) for _ in range(3)))
    return image.filter(ImageFilter.GaussianBlur(0.8))


def _cells(template: Template) -> Iterator[Box]:
    left, top, right, bottom = np.multiply(template.fields, template.size * 2)
    width, height = (right - left) / template.columns, (bottom - top) / template.rows
    for row, column in np.ndindex(template.rows, template.columns):
        yield left + column * width, top + row * height, left + (column + 1) * width, top + (row + 1) * height


@lru_cache(1)
def _blank(template: Template, theme: str, seed: str) -> Image.Image:
    (paper, ink, panel), (width, height), random = THEMES[theme], template.size, Random(seed)
    page, font = Image.new("RGB", template.size, paper), ImageFont.load_default(template.type_size)
    pen = ImageDraw.Draw(page)
    pen.rectangle((0, 0, width, 0.08 * height), tuple(random.randrange(160) for _ in range(3)))
    pen.text((0.04 * width, 0.04 * height), random.choice(WORDS), "white", font, "lm")
    if template.photo:
        left, top, right, bottom = np.multiply(template.photo, template.size * 2).astype(int).tolist()
        page.paste(scene(seed).resize((right - left, bottom - top)), (left, top))
    for left, top, right, bottom in _cells(template):
        if template.style == "ruled":
            pen.line((left, bottom, right, bottom), panel, 2)
        elif template.style == "boxed":
            pen.rectangle((left, top, right, bottom), outline="gray")
        elif template.style == "bubbles":
            pen.rounded_rectangle((left + random.uniform(0, 6), top + 8, right, bottom - 8), 20, panel)
        pen.text((left + font.size / 2, (top + bottom) / 2), random.choice(WORDS), ink, font, "lm")
    return page


def _drawn(template: Template, theme: str, seed: str, values: list[str], random: Random) -> bytes:
    page, font = _blank(template, theme, seed).copy(), ImageFont.load_default(template.type_size)
    pen = ImageDraw.Draw(page)
    for (_, top, right, bottom), value in zip(_cells(template), values, strict=True):
        pen.text((right - 5 * font.size, (top + bottom) / 2), value, THEMES[theme][1], font, "lm")
    if template.medium == "PNG":
        return encoded(page, "PNG", compress_level=1)
    if template.medium == "scan":
        # The sheet lies exactly as the last did, which is the hardest case.
        grain = 4 * np.random.default_rng(random.getrandbits(32)).standard_normal(page.size[::-1], np.float32)
        light = np.linspace(0.85, 0.95, page.width, dtype=np.float32)
        page = Image.fromarray((np.asarray(page.convert("L")) * light + grain).clip(0, 255).astype(np.uint8))
    return encoded(page, quality=random.randint(60, 95))


def documents(templates: dict[str, Template], each: int = 10) -> dict[str, bytes]:
    """Under the id `TEMPLATE/THEME/NUMBER`. Number 1 leaves a field empty, and later ones change 1 to 3 digits."""
    files = {}
    for name, template in templates.items():
        for theme in THEMES:
            random = Random(seed := f"{theme} {name}")
            usual = [str(random.randrange(10**5, 10**6)) for _ in _cells(template)]
            fillings = [usual, [*usual[:-1], ""]]
            while len(fillings) < each:
                values, field = usual.copy(), random.randrange(len(usual))
                digits = list(values[field])
                for place in random.sample(range(len(digits)), random.randint(1, 3)):
                    digits[place] = str(random.randrange(10))
                values[field] = "".join(digits)
                if values not in fillings:
                    fillings.append(values)
            for number, values in enumerate(fillings):
                files[f"{name}/{theme}/{number}"] = _drawn(template, theme, seed, values, random)
    return files


def passed_on(data: bytes, random: Random) -> bytes:
    """A true copy, as a messenger or a web site makes it: recompressed, and mostly smaller."""
    image, scale = Image.open(io.BytesIO(data)), random.choice([1, random.uniform(0.5, 1), random.uniform(0.5, 1)])
    method = random.choice([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS])
    smaller = image.resize((round(image.width * scale), round(image.height * scale)), method)
    return encoded(smaller, random.choice(["JPEG", "JPEG", "WEBP"]), quality=random.randint(60, 95))
