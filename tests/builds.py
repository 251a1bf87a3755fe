"""Stand-ins for int8 builds, which take no calibration and give the same on every processor."""

import io
import secrets
import zipfile
from xml.etree import ElementTree

import numpy as np

from harness.processes import MODELS
from likelens.encoding.compiled import CompiledModels
from likelens.encoding.int8 import INT8
from likelens.encoding.models import resolve


def archive_of(model, is_good=True):
    """The float tower. In one that is not good, the larger matrices are clipped, as if their products saturated."""
    folder = CompiledModels(MODELS, resolve(model), None).image(lambda: None)
    weights = bytearray((folder / "model.bin").read_bytes())
    if not is_good:
        for layer in ElementTree.parse(folder / "model.xml").iterfind(".//data[@element_type='f32'][@size]"):
            if (count := int(layer.get("size")) // 4) > 2000:
                matrix = np.frombuffer(weights, np.float32, count, int(layer.get("offset")))
                matrix.clip(-matrix.std() / 2, matrix.std() / 2, out=matrix)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        packed.write(folder / "model.xml", "model.xml")
        packed.writestr("model.bin", weights)
    return archive.getvalue()


def adopt(live, archive, kind=INT8):
    """As another machine would, which leaves no proof on this one."""
    # With that digit, a build of format 1 starts as today's do.
    build, catalog = f"{kind}-2{secrets.token_hex(4)}", live.service.store.tables.catalog
    catalog.set_precision(catalog.get("default").image_space, (build, archive), 256, 0)
    return build
