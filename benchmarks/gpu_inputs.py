"""The model and the JPEG files of the GPU benchmark. Nothing is downloaded."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import transformers
from PIL import Image
from tokenizers.pre_tokenizers import ByteLevel

SMALL_SIDE = 350
JPEG_COMMENT_MARKER = b"\xff\xfe"


def save_random_siglip2(output_directory: Path) -> Path:
    """Save SigLIP2 B/16's architecture with seeded random weights and a byte-level tokenizer."""
    characters = sorted(ByteLevel.alphabet())
    tokens = [*characters, *(f"{character}</w>" for character in characters), "<|startoftext|>", "<|endoftext|>"]
    torch.manual_seed(0)
    config = transformers.SiglipConfig(text_config={"vocab_size": 256_000})  # the other defaults are B/16's
    transformers.SiglipModel(config).save_pretrained(output_directory)
    transformers.SiglipProcessor(
        transformers.SiglipImageProcessor(resample=Image.Resampling.BILINEAR),
        transformers.CLIPTokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[]),
    ).save_pretrained(output_directory)
    return output_directory


def write_small_jpegs(photo_paths: list[Path], output_directory: Path, count: int) -> list[Path]:
    """Write `count` random square crops of the photos. The name of `output_directory` is the seed."""
    photos = [Image.open(path).convert("RGB").reduce(2) for path in photo_paths]
    output_directory.mkdir()

    def write_crop(index: int) -> Path:
        generator = random.Random(f"{output_directory.name}/{index}")
        photo = generator.choice(photos)
        side = generator.uniform(0.3, 0.9) * min(photo.size)
        left, top = (generator.uniform(0, length - side) for length in photo.size)
        path = output_directory / f"{index}.jpg"
        photo.resize((SMALL_SIDE, SMALL_SIDE), box=(left, top, left + side, top + side)).save(path, quality=90)
        return path

    with ThreadPoolExecutor() as executor:
        return list(executor.map(write_crop, range(count)))


def write_camera_jpegs(photo_paths: list[Path], output_directory: Path, count: int) -> list[Path]:
    """Write `count` copies of the photos. Each has a unique JPEG comment, so that ingest cannot deduplicate them."""
    contents = [path.read_bytes() for path in photo_paths]
    output_directory.mkdir()
    paths = [output_directory / f"{index}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        content, comment = contents[index % len(contents)], f"{output_directory.name}/{index}".encode()
        path.write_bytes(content[:2] + JPEG_COMMENT_MARKER + (len(comment) + 2).to_bytes(2) + comment + content[2:])
    return paths
