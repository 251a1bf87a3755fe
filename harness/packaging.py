"""Studio images of product variants: one layout on a plain background, with one printed detail changed."""

import colorsys
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from harness.documents import scene

FLAVOURS = ("APPLE", "MANGO", "LEMON", "PEACH", "BERRY", "GUAVA", "MELON", "GRAPE")
SIDE = 600  # of the canvas, which is then reduced to `Carton.size`


@dataclass(frozen=True)
class Carton:
    size: int
    background: str
    body_hue: float
    cap_hue: float
    illustration_seed: int
    flavour_index: int
    has_badge: bool = False


def generate_carton(random: Random) -> Carton:
    size, background = random.choice([200, 300, 480]), random.choice(["white", "white", "#eeeeee", "#f4ecdc"])
    return Carton(size, background, random.random(), random.random(), random.randrange(10**6), random.randrange(8))


def render_carton(carton: Carton) -> Image.Image:
    def get_colour(hue: float, value: float = 0.8) -> tuple[int, ...]:
        return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue % 1, 0.8, value))

    image = Image.new("RGB", (SIDE, SIDE), carton.background)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default
    # With a plain face, the text would get the image classified as a document, which is compared more strictly.
    image.paste(Image.blend(Image.new("RGB", (230, 480), "#e0e0da"), scene(0, (230, 480)), 0.15), (150, 90))
    draw.polygon([(380, 90), (450, 70), (450, 540), (380, 570)], get_colour(carton.body_hue, 0.6))
    draw.polygon([(150, 90), (190, 30), (420, 30), (380, 90)], get_colour(carton.body_hue))
    draw.ellipse((255, 36, 325, 84), get_colour(carton.cap_hue), "#303030", 3)
    draw.text((265, 135), "Orchard", "#14402a", font(52), "mm", stroke_width=1)
    image.paste(scene(carton.illustration_seed, (130, 110)), (200, 185))
    draw.text((265, 335), FLAVOURS[carton.flavour_index % len(FLAVOURS)], "#202020", font(40), "mm")
    for row, line in enumerate(("pressed, not from", "concentrate", "1 litre")):
        draw.text((165, 470 + 30 * row), line, "#404040", font(24))
    for row in range(11):
        draw.text((388, 120 + 36 * row), f"{row * 37 + 104} kJ", "white", font(18))
    if carton.has_badge:
        draw.circle((265, 415), 42, get_colour(carton.cap_hue, 0.5))
        draw.text((265, 415), "ECO", "white", font(24), "mm")
    shaded = np.asarray(image.filter(ImageFilter.GaussianBlur(0.8)), np.float32)
    shaded[90:570, 150:380] *= np.linspace(1, 0.88, 230)[:, None]
    return Image.fromarray(shaded.astype(np.uint8)).resize((carton.size, carton.size), Image.Resampling.LANCZOS)


VARIATIONS: dict[str, Callable[[Carton, Random], Carton]] = {
    "body colour": lambda carton, random: replace(carton, body_hue=carton.body_hue + random.uniform(0.1, 0.9)),
    "cap colour": lambda carton, random: replace(carton, cap_hue=carton.cap_hue + random.uniform(0.1, 0.9)),
    "illustration": lambda carton, random: replace(carton, illustration_seed=random.randrange(10**6)),
    "flavour": lambda carton, random: replace(carton, flavour_index=carton.flavour_index + random.randint(1, 7)),
    "badge": lambda carton, _: replace(carton, has_badge=True),
}
