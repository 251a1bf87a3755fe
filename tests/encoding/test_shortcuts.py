import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from likelens.encoding.shortcuts import FoldedPooling, PatchRows


@given(side=st.integers(1, 6), height=st.integers(6, 20), width=st.integers(6, 20), bias=st.booleans())
def test_patch_rows_equal_scaling_and_then_the_convolution(side, height, width, bias):
    torch.manual_seed(0)
    convolution = torch.nn.Conv2d(3, 5, side, side, bias=bias)
    mean, std = 255 * torch.rand(1, 3, 1, 1), 50 + 50 * torch.rand(1, 3, 1, 1)
    pixels = torch.randint(256, (2, 3, height, width)).float()
    expected = convolution((pixels - mean) / std).flatten(2).detach()
    np.testing.assert_allclose(PatchRows(convolution, mean, std)(pixels), expected, atol=1e-4)


@given(heads=st.integers(1, 4), size=st.integers(1, 6), count=st.integers(1, 9))
def test_folded_pooling_equals_attention_with_the_probe(heads, size, count):
    torch.manual_seed(0)
    attention = torch.nn.MultiheadAttention(heads * size, heads, batch_first=True)
    torch.nn.init.normal_(attention.in_proj_bias)
    probe, tokens = torch.randn(1, 1, heads * size), torch.randn(2, count, heads * size)
    with torch.no_grad():
        expected, _ = attention(probe.repeat(2, 1, 1), tokens, tokens)
        np.testing.assert_allclose(FoldedPooling(attention, probe)(probe, tokens)[0], expected, atol=1e-4)
