"""Converts torch towers to OpenVINO files. Runs in a child process."""

import json
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import torch
from safetensors import safe_open
from transformers import AutoTokenizer

from likelens.encoding import shortcuts
from likelens.encoding.models import Model, no_tokenizer
from likelens.encoding.phrases import has_vocabulary
from likelens.encoding.towers import ImageTower, TextTower, TokenHead


def export_image(model: Model, weights: Path | None, target: Path) -> None:
    tower = ImageTower(model, weights)
    shortcuts.embed_patches_as_rows(tower)
    shortcuts.use_exact_gelu(tower)
    shortcuts.attend_without_mask(tower)
    if model.family.pools_first_token:
        shortcuts.skip_unpooled_tokens(tower, slice(0, 1))
    else:
        shortcuts.fold_pooling(tower)
    shape = [model.preprocessing.height, model.preprocessing.width, 3]
    _convert(tower, torch.zeros(2, *shape, dtype=torch.uint8), [0], target)


def export_token_head(model: Model, target: Path) -> None:
    tower = ImageTower(model)
    config, steps = tower.backbone.config, model.preprocessing
    example = torch.zeros(2, config.hidden_size)
    _convert(TokenHead(tower, model.family), example, [0], target)
    grid = [steps.height // config.patch_size, steps.width // config.patch_size, config.hidden_size]
    (target / "grid.json").write_text(json.dumps(grid))


def export_text(model: Model, target: Path) -> None:
    source = model.tokenizer_folder()
    tower = TextTower(model)
    length, width = tower.positions.shape
    _export_rules(source, length, target)
    if not has_vocabulary(target):
        raise no_tokenizer(model)
    shortcuts.use_exact_gelu(tower)
    shortcuts.skip_unpooled_tokens(tower, slice(-1, None))
    _convert(tower, torch.zeros(2, length, width), [0, 1] if tower.causal else [0], target)
    np.save(target / "tokens.npy", tower.token_table.astype(np.float16))


def _convert(tower: torch.nn.Module, example: torch.Tensor, free_axes: list[int], target: Path) -> None:
    """The example gives the input's type, and its size on all other axes."""
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        sizes = dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC)
        program = torch.export.export(tower, (example,), dynamic_shapes=[sizes])
        state_known_sizes(program)
        shape = [-1 if axis in sizes else size for axis, size in enumerate(example.shape)]
        converted = ov.convert_model(program, input=[shape])
    _name_after_modules(converted, program)
    ov.save_model(converted, target / "model.xml", compress_to_fp16=False)


def state_known_sizes(program: torch.export.ExportedProgram) -> None:
    """Beside a batch of any size, OpenVINO cannot work out a -1 in a shape, and its fast kernels need the number."""
    for step in program.graph.nodes:
        if step.target in (torch.ops.aten.view.default, torch.ops.aten.reshape.default):
            pairs = zip(step.args[1], step.meta["val"].shape, strict=True)
            step.update_arg(1, [known if isinstance(known, int) else given for given, known in pairs])


def _name_after_modules(converted: Any, program: torch.export.ExportedProgram) -> None:
    """Quantising and reading tokens find their layers by the path of the module that each came from."""
    stacks = {step.name: step.meta.get("nn_module_stack") for step in program.graph.nodes}
    for node in converted.get_ordered_ops():
        if stack := stacks.get(node.friendly_name.partition("/")[0]):
            path, _ = [*stack.values()][-1]
            node.friendly_name = f"tower.{path}/{node.friendly_name}"


def _export_rules(source: Path, length: int, target: Path) -> None:
    # SentencePiece opens SigLIP2's vocabulary in a fraction of the time and memory that tokenizer.json takes.
    pieces = [path for name in ("spiece.model", "tokenizer.model") if (path := source / name).exists()]
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if pieces:
        shutil.copyfile(pieces[0], target / "pieces.model")
    else:
        tokenizer.backend_tokenizer.save(str(target / "tokenizer.json"))
    rules = {
        "length": length,
        "start": [tokenizer.bos_token_id] if tokenizer("").input_ids[0] != tokenizer.eos_token_id else [],
        "end": tokenizer.eos_token_id,
        "padding": tokenizer.pad_token_id,
        "drops_punctuation": hasattr(tokenizer, "remove_punctuation"),
    }
    for path in source.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            rules |= {name: file.get_tensor(name).item() for name in {"logit_scale", "logit_bias"} & {*file.keys()}}
    (target / "rules.json").write_text(json.dumps(rules))
