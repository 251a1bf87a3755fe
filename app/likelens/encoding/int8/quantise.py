"""Turns the linear layers of a converted tower's blocks into int8. Runs in a child process."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from numpy.typing import NDArray

from likelens.common.arrays import Pixels, Vectors
from likelens.encoding.int8.rounding import TOP_CODE, Channels, follows_activation, rounded
from likelens.encoding.processor import compile_options, core

IN_A_BLOCK = re.compile(r"\.layers?\.\d+\.")
IMAGE_HEADROOM, TEXT_HEADROOM = 1.3, 1.8  # users' phrases stray further from the examples than their own images do


def quantise_image(source: Path, is_cautious: bool, examples: Pixels, target: Path) -> None:
    """A cautious build leaves the second layer of each MLP, the most sensitive, in float."""
    _quantise(source, is_cautious, examples, IMAGE_HEADROOM, target)


def quantise_text(source: Path, examples: list[Vectors], target: Path) -> None:
    _quantise(source, False, examples, TEXT_HEADROOM, target)


def _quantise(source: Path, is_cautious: bool, examples: Iterable[NDArray[Any]], headroom: float, target: Path) -> None:
    model = core().read_model(source / "model.xml")
    _spell_out_attention(model)
    groups = [group for group in _linear_layers(model) if not (is_cautious and follows_activation(_weights(group[0])))]
    for group, seen in zip(groups, _observe(model, groups, examples), strict=True):
        _replace(group, seen, headroom)
    ov.save_model(model, target / "model.xml", compress_to_fp16=False)


def int8_codes(values: Any) -> Any:
    return ops.fake_quantize(values, *map(np.float32, (0, TOP_CODE, 0, TOP_CODE)), TOP_CODE + 1)


def int8_product(codes: Any, integers: NDArray[np.int8], scales: Vectors) -> Any:
    """OpenVINO knows this pattern of float steps, and runs it in integers."""
    weights = ops.multiply(ops.convert(ops.constant(integers.copy()), "f32"), scales[:, None])
    return ops.matmul(codes, weights, False, True)


def _spell_out_attention(model: Any) -> None:
    """OpenVINO's own way scales and transposes the keys in two slow steps. Here the scale joins their weights."""
    for node in model.get_ordered_ops():
        if node.get_type_name() != "ScaledDotProductAttention" or node.get_attributes()["causal"]:
            continue
        queries, keys, values, *options = node.input_values()
        if [each.node.get_type_name() for each in options] == ["Constant"] * 2 and not options[0].node.data.any():
            into_heads = keys.node.input_value(0).node
            into_heads.set_argument(0, ops.multiply(into_heads.input_value(0), options[1]).output(0))
            shares = ops.softmax(ops.matmul(queries, keys, False, True), -1)
            node.output(0).replace(ops.matmul(shares, values, False, False).output(0))


def _linear_layers(model: Any) -> list[list[Any]]:
    """Those that share an input come together. A layer that sees only the pooled token costs little, and stays."""
    by_input = defaultdict(list)
    for node in model.get_ordered_ops():
        if node.get_type_name() == "MatMul" and IN_A_BLOCK.search(node.friendly_name):
            tokens, weights = node.input_values()
            is_linear = weights.node.get_type_name() == "Constant" and node.get_attributes()["transpose_b"]
            if is_linear and tokens.partial_shape[1].max_length != 1:
                by_input[tokens.node.name, tokens.index].append(node)
    return list(by_input.values())


def _weights(layer: Any) -> Vectors:
    weights: Vectors = layer.input_value(1).node.data
    return weights


def _observe(model: Any, groups: list[list[Any]], examples: Iterable[NDArray[Any]]) -> list[Channels]:
    watched = ov.Model([group[0].input_value(0) for group in groups], model.get_parameters())
    compiled = core().compile_model(watched, "CPU", compile_options(streams=1))
    seen = [[Channels.of(rows[0]) for rows in compiled([example[None]]).to_tuple()] for example in examples]
    return [Channels.merged(list(parts)) for parts in zip(*seen, strict=True)]


def _replace(group: list[Any], seen: Channels, headroom: float) -> None:
    tokens, stacked = group[0].input_value(0), rounded(np.concatenate([*map(_weights, group)]), seen, headroom)
    scaled = ops.add(ops.multiply(tokens, _row(1 / stacked.step)), _row(-stacked.start / stacked.step))
    codes, end = int8_codes(scaled), 0
    for layer in group:
        rows = slice(end, end := end + len(_weights(layer)))
        output, factor, offset = _after_constants(layer)
        product = int8_product(codes, stacked.integers[rows], factor * stacked.scales[rows])
        result = ops.add(product, _row(factor * stacked.bias[rows] + offset))
        if len(stacked.outliers):
            in_float = factor[:, None] * _weights(layer)[:, stacked.outliers]
            result = ops.add(result, ops.matmul(ops.gather(tokens, stacked.outliers, 2), in_float, False, True))
        output.replace(result.output(0))


def _after_constants(layer: Any) -> tuple[Any, Vectors, Vectors]:
    """The layer's output after its bias and any constant scale, which then cost nothing, and those two."""
    output, size = layer.output(0), len(_weights(layer))
    factor, offset = np.ones(size, np.float32), np.zeros(size, np.float32)
    while len(readers := output.get_target_inputs()) == 1:
        node = readers.pop().get_node()
        kind = node.get_type_name()
        if kind not in ("Add", "Multiply") or (other := node.input_value(1).node).get_type_name() != "Constant":
            break
        values = other.data.ravel()
        factor, offset = (factor, offset + values) if kind == "Add" else (factor * values, offset * values)
        output = node.output(0)
    return output, factor, offset


def _row(values: NDArray[Any]) -> Vectors:
    return values.astype(np.float32).reshape(1, 1, -1)
