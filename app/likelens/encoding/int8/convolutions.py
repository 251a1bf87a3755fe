"""Rewrites int8 matrix products as 1 x 1 convolutions of the same integers.

With AVX2 alone, OpenVINO's int8 matrix product is no faster than float, and its int8 convolution is twice as fast.
"""

from functools import cache, partial
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from likelens.encoding.int8.quantise import int8_codes, int8_product
from likelens.encoding.latency import measure_min_latencies
from likelens.encoding.processor import compile_options, core

ELEMENTWISE = ("Add", "Multiply", "Gelu", "Swish", "Sigmoid", "FakeQuantize")
BENCHMARK_TOKENS, BENCHMARK_WIDTH = 196, 768
SIGNIFICANT_SPEEDUP = 1.3


def prefers_convolutions() -> bool:
    """Where one layer takes the same time in both forms, a tower gains, as more of its small steps are fused."""
    return _measure_speedup() > 1 / SIGNIFICANT_SPEEDUP


def needs_convolutions() -> bool:
    return _measure_speedup() > SIGNIFICANT_SPEEDUP


@cache
def _measure_speedup() -> float:
    """The latency of one layer as a matrix product, divided by its latency as a convolution, on this processor."""
    functions = []
    for as_convolution in (False, True):
        tokens = ops.parameter(shape := [1, BENCHMARK_TOKENS, BENCHMARK_WIDTH], np.float32)
        integers = np.random.default_rng(0).integers(-63, 64, (BENCHMARK_WIDTH, BENCHMARK_WIDTH), np.int8)
        model = ov.Model(
            [int8_product(int8_codes(tokens), integers, np.full(BENCHMARK_WIDTH, 0.01, np.float32))], [tokens]
        )
        if as_convolution:
            use_convolutions(model)
        compiled = core().compile_model(model, "CPU", compile_options(streams=1) | {"INFERENCE_NUM_THREADS": 1})
        functions.append(partial(compiled, np.ones(shape, np.float32), share_inputs=True, share_outputs=True))
    matmul_seconds, convolution_seconds = measure_min_latencies(functions, repeat_count=12)
    return matmul_seconds / convolution_seconds


def use_convolutions(model: Any) -> None:
    """The model then takes one input at a time: with a fixed shape, the transposes move no memory."""
    model.reshape([1, *list(model.input().partial_shape)[1:]])
    # By node, its output as a picture one token high. Steps between two convolutions stay in that layout, so that
    # OpenVINO fuses them into the first.
    as_picture: dict[str, Any] = {}
    for node in model.get_ordered_ops():
        inputs = node.input_values()
        varying = [each for each in inputs if each.node.get_type_name() != "Constant"]
        if _is_int8_product(node):
            tokens, weights = inputs
            kernel = ops.reshape(weights, [*weights.shape, 1, 1], False)
            picture = ops.convolution(_in_layout(tokens, as_picture), kernel, [1, 1], [0, 0], [0, 0], [1, 1])
        elif node.get_type_name() in ELEMENTWISE and varying and all(each.node.name in as_picture for each in varying):
            if not all(each in varying or _is_by_channel(each) for each in inputs):
                continue
            node.set_arguments([_in_layout(each, as_picture).output(0) for each in inputs])
            node.validate_and_infer_types()
            picture = node
        else:
            continue
        readers = node.output(0).get_target_inputs()
        as_tokens = ops.squeeze(ops.transpose(picture, [0, 2, 3, 1]), 1)
        for reader in readers:
            reader.replace_source_output(as_tokens.output(0))
        as_picture[as_tokens.name] = picture
    model.validate_nodes_and_infer_types()


def _is_int8_product(node: Any) -> bool:
    if node.get_type_name() != "MatMul" or not node.get_attributes()["transpose_b"]:
        return False
    tokens, weights = node.input_values()
    source = tokens.node
    if source.get_type_name() == "Squeeze":  # its input has been rewritten already
        source = source.input_value(0).node.input_value(0).node
    return source.get_type_name() == "FakeQuantize" and (len(tokens.partial_shape), len(weights.partial_shape)) == (
        3,
        2,
    )


def _is_by_channel(constant: Any) -> bool:
    return bool(np.prod(list(constant.shape)[:-1]) == 1)


def _in_layout(value: Any, as_picture: dict[str, Any]) -> Any:
    if value.node.get_type_name() == "Constant":
        return ops.constant(value.node.data.reshape(1, -1, 1, 1).copy()) if len(value.shape) else value.node
    if value.node.name not in as_picture:
        as_picture[value.node.name] = ops.transpose(ops.unsqueeze(value, 1), [0, 3, 1, 2])
    return as_picture[value.node.name]
