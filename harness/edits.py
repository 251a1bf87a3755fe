"""The ways in which a copy comes to differ from its original, each at a random strength.

The thresholds were chosen on TUNING. HELD_OUT makes the same five changes by other means, and is for reporting.
"""

import io
from collections.abc import Callable
from random import Random

from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

Edit = Callable[[Image.Image, Random], Image.Image]
WORDS = ("SAMPLE", "© photo agency", "shop.example", "PREVIEW", "Do not copy", "SALE -30%")


def encoded(image: Image.Image, format: str = "JPEG", **options: object) -> bytes:
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def _scaled(image, across, down, method):
    return image.resize((round(image.width * across), round(image.height * down)), method)


def _cut(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


def _marked(image, paint, angle=0.0):
    layer = Image.new("RGBA", image.size)
    paint(ImageDraw.Draw(layer), *image.size)
    return Image.alpha_composite(image.convert("RGBA"), layer.rotate(angle, Image.Resampling.BICUBIC)).convert("RGB")


def _font(image, random, least, most):
    return ImageFont.load_default(min(image.size) * random.uniform(least, most))


def shrink(image, random):
    return _scaled(image, scale := random.uniform(0.35, 0.9), scale, Image.Resampling.LANCZOS)


def rescale(image, random):
    method = random.choice([Image.Resampling.BILINEAR, Image.Resampling.BOX, Image.Resampling.BICUBIC])
    return _scaled(image, scale := 2 ** random.uniform(-1.7, 0.7), scale, method)


def stretch(image, random):
    return _scaled(image, random.uniform(0.5, 1.1), random.uniform(0.5, 1.1), Image.Resampling.HAMMING)


def jpeg(image, random):
    return Image.open(io.BytesIO(encoded(image, quality=random.randint(20, 80))))


def webp(image, random):
    return Image.open(io.BytesIO(encoded(image, "WEBP", quality=random.randint(20, 80))))


def palette(image, random):
    return image.quantize(random.randint(48, 256)).convert("RGB")


def crop_evenly(image, random):
    return _cut(image, *[random.uniform(0.02, 0.12)] * 4)


def crop_one_side(image, random):
    return _cut(image, *random.sample([random.uniform(0.05, 0.25), 0, 0, 0], 4))


def crop_each_side(image, random):
    return _cut(image, *(random.uniform(0, 0.12) for _ in range(4)))


def crop_to_corner(image, random):
    across, down = (random.sample([random.uniform(0.03, 0.2), 0], 2) for _ in range(2))
    return _cut(image, across[0], down[0], across[1], down[1])


def greyscale(image, random):
    return image.convert("L").convert("RGB")


def expose(image, random):
    brighter = ImageEnhance.Brightness(image).enhance(random.uniform(0.6, 1.4))
    return ImageEnhance.Contrast(brighter).enhance(random.uniform(0.7, 1.3))


def saturate(image, random):
    return ImageEnhance.Color(image).enhance(random.uniform(0.3, 2))


def rotate_hue(image, degrees):
    (hue, *rest), offset = image.convert("HSV").split(), round(degrees * 256 / 360)
    return Image.merge("HSV", [hue.point(lambda value: (value + offset) % 256), *rest]).convert("RGB")


def turn_hue(image, random):
    return rotate_hue(image, random.randint(-30, 30) * 360 / 256)


def grey_by_lightness(image, random):
    return image.convert("L", (0.21, 0.72, 0.07, 0)).convert("RGB")


def sepia(image, random):
    return ImageOps.colorize(image.convert("L"), (random.randint(10, 50), 15, 0), (255, 240, random.randint(180, 220)))


def filter_look(image, random):
    gammas = [random.uniform(0.65, 1.5) for _ in range(3)]
    toned = image.point([round(255 * (value / 255) ** gamma) for gamma in gammas for value in range(256)])
    return toned.filter(ImageFilter.UnsharpMask(2, random.randint(0, 100)))


def text_anywhere(image, random):
    font, ink = _font(image, random, 0.06, 0.16), (*[random.choice([0, 255, 255])] * 3, random.randint(100, 255))
    x, y = random.uniform(0.3, 0.7), random.uniform(0.1, 0.9)
    return _marked(image, lambda pen, w, h: pen.text((x * w, y * h), random.choice(WORDS), ink, font, "mm"))


def caption_bar(image, random):
    font = _font(image, random, 0.05, 0.09)

    def paint(pen, width, height):
        pen.rectangle((0, height - 1.5 * font.size, width, height), (0, 0, 0, random.randint(130, 255)))
        pen.text((8, height - 0.75 * font.size), random.choice(WORDS), "white", font, "lm")

    return _marked(image, paint)


def slanted_text(image, random):
    font, ink = (
        _font(image, random, 0.1, 0.2),
        (*random.choice([(255, 255, 255), (220, 20, 20)]), random.randint(80, 220)),
    )
    word, angle = random.choice(WORDS), random.uniform(15, 45)
    return _marked(image, lambda pen, w, h: pen.text((w / 2, h / 2), word, ink, font, "mm"), angle)


def repeated_text(image, random):
    font, ink = _font(image, random, 0.05, 0.08), (255, 255, 255, random.randint(60, 140))
    line = "      ".join([random.choice(WORDS)] * 8)

    def paint(pen, width, height):
        for row in range(4):
            pen.text((-row * width / 9, (row + 0.4) * height / 4), line, ink, font)

    return _marked(image, paint, random.uniform(0, 30))


def corner_logo(image, random):
    font, colour = _font(image, random, 0.07, 0.12), tuple(random.randrange(256) for _ in range(3))

    def paint(pen, width, height):
        centre = random.choice([0.15, 0.85]) * width, random.choice([0.15, 0.85]) * height
        pen.circle(centre, 1.1 * font.size, colour)
        pen.text(centre, "LK", "white", font, "mm", stroke_width=1, stroke_fill="black")

    return _marked(image, paint)


def outlined_text(image, random):
    font, word = _font(image, random, 0.06, 0.12), random.choice(WORDS)
    x, y = random.uniform(0.3, 0.7), random.uniform(0.1, 0.9)
    outline = {"stroke_width": 2, "stroke_fill": "black"}
    return _marked(image, lambda pen, w, h: pen.text((x * w, y * h), word, "white", font, "mm", **outline))


def price_tag(image, random):
    font, colour = _font(image, random, 0.05, 0.09), random.choice(["yellow", "white", "orange"])
    x, y = random.uniform(0.15, 0.85), random.choice([random.uniform(0.08, 0.25), random.uniform(0.75, 0.92)])

    def paint(pen, width, height):
        left, top, right, bottom = pen.textbbox((x * width, y * height), "$19.99", font, "mm")
        pen.rounded_rectangle((left - 6, top - 6, right + 6, bottom + 6), 5, colour)
        pen.text((x * width, y * height), "$19.99", "black", font, "mm")

    return _marked(image, paint)


Edits = dict[str, tuple[Edit, ...]]  # in the order in which they are combined
TUNING: Edits = {
    "cropped": (crop_evenly, crop_one_side),
    "recoloured": (greyscale, expose, saturate),
    "watermarked": (text_anywhere, caption_bar, corner_logo),
    "resized": (shrink,),
    "recompressed": (jpeg,),
}
HELD_OUT: Edits = {
    "cropped": (crop_each_side, crop_to_corner),
    "recoloured": (grey_by_lightness, turn_hue, sepia, filter_look),
    "watermarked": (slanted_text, repeated_text, outlined_text, price_tag),
    "resized": (rescale, stretch),
    "recompressed": (webp, palette),
}


def edited(image: Image.Image, edits: Edits, changes: list[str], random: Random) -> bytes:
    for change, ways in edits.items():
        if change in changes:
            image = random.choice(ways)(image, random)
    return encoded(image, quality=random.randint(75, 95))
