import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.processes import MODELS
from likelens.encoding import latency, runners, timing
from likelens.encoding.compiled import CompiledModels, Graph
from likelens.encoding.int8 import INT8
from likelens.encoding.int8.convolutions import use_convolutions
from likelens.encoding.int8.rounding import TOP_CODE, Channels, rounded
from likelens.encoding.models import resolve
from likelens.encoding.phrases import TRIAL_PHRASES, PhraseReader
from likelens.encoding.processor import core
from likelens.encoding.rule import cosines_of


@st.composite
def layers(draw):
    """Weights, and inputs whose channels differ widely in size and offset, as a transformer's do."""
    random = np.random.default_rng(draw(st.integers(0, 999)))
    outputs, inputs = draw(st.sampled_from([(64, 64), (96, 33), (48, 192)]))
    sizes = np.exp(random.normal(size=inputs) * draw(st.sampled_from([0, 1])))
    sizes[random.integers(inputs)] *= draw(st.sampled_from([0, 1, 300]))
    rows = sizes * (random.normal(size=(400, inputs)) + 3 * random.normal(size=inputs))
    return random.normal(size=(outputs, inputs)).astype(np.float32), rows.astype(np.float32)


@given(layers())
def test_a_rounded_layer_gives_nearly_the_same_output(layer):
    weights, rows = layer
    found = rounded(weights, Channels.of(rows), headroom=1.3)
    codes = np.rint((rows - found.start) / found.step).clip(0, TOP_CODE)
    output = codes @ found.integers.T * found.scales + found.bias
    output += rows[:, found.outliers] @ weights[:, found.outliers].T
    expected = rows @ weights.T
    assert np.std(output - expected) < 0.1 * np.std(expected - expected.mean(axis=0))


@given(layers())
def test_no_bytes_can_overflow_a_sum_of_two_products(layer):
    weights, rows = layer
    integers = rounded(weights, Channels.of(rows), headroom=1.3).integers.astype(int)
    pairs = np.pad(integers, ((0, 0), (0, integers.shape[1] % 2))).reshape(len(integers), -1, 2)
    assert TOP_CODE * pairs.clip(min=0).sum(axis=2).max() < 2**15
    assert TOP_CODE * pairs.clip(max=0).sum(axis=2).min() >= -(2**15)


@pytest.mark.parametrize("tower", ["image", "text"])
def test_both_forms_of_a_build_give_the_vectors_of_float(tiny_clip, monkeypatch, tower):
    files = CompiledModels(MODELS, model := resolve(tiny_clip), None)
    if tower == "image":
        shape = (12, model.preprocessing.height, model.preprocessing.width, 3)
        batches = [np.random.default_rng(0).integers(0, 256, shape, np.uint8)]
        source, graph = files.image(lambda: None), files.unpacked(files.quantised(False, batches[0], lambda: None))
    else:
        reader = PhraseReader(source := files.text(lambda: None), padded=False)
        batches = [np.stack([reader.read(phrase)[0]] * 2) for phrase in TRIAL_PHRASES]
        graph = Graph.open(files.quantised_text(source, reader, lambda: None))

    def vectors(graph, build):
        runner = runners.OpenVinoRunner(graph, 8, build)
        return np.concatenate([runner.run(batch, alone=False) for batch in batches])

    expected = vectors(Graph.open(source), "float32")
    for as_convolutions in (False, True):
        monkeypatch.setattr(runners, "prefers_convolutions", lambda choice=as_convolutions: choice)
        assert cosines_of(vectors(graph, INT8), expected).min() > 0.99

    rewritten = core().read_model(graph.xml, runners.ov.Tensor(np.frombuffer(graph.weights, np.uint8)))
    use_convolutions(rewritten)
    assert sum(node.get_type_name() == "Convolution" for node in rewritten.get_ops()) >= 6


def test_a_converted_tower_has_attention_of_fixed_sizes_and_no_mask():
    source = CompiledModels(MODELS, resolve("dinov2-small"), None).image(lambda: None)
    nodes = core().read_model(source / "model.xml").get_ops()
    attention = [node.input_values() for node in nodes if node.get_type_name() == "ScaledDotProductAttention"]
    found = {(str(queries.partial_shape), mask.node.get_type_name()) for queries, _, _, mask, _ in attention}
    assert found == {("[?,6,257,64]", "Constant")}


class Device:
    """Its clock is a count, so that nothing here is really timed."""

    batch_size, now = 64, 0.0

    def __init__(self, overhead, each):
        self._overhead, self._each, self.largest = overhead, each, 0

    def run(self, batch, alone):
        Device.now += self._overhead + self._each * len(batch)
        self.largest = max(self.largest, len(batch))


def test_a_fast_device_is_timed_on_a_full_batch_and_a_slow_one_on_one_input(monkeypatch):
    monkeypatch.setattr(latency, "perf_counter", lambda: Device.now)
    assert not timing.is_slower(Device(0.01, 0.0001), Device(0.005, 0.0005), np.zeros(1))
    assert timing.is_slower(slow := Device(0, 0.3), Device(0, 0.2), np.zeros(1))
    assert slow.largest == 1
