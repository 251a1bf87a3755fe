import subprocess
import sys

import numpy as np
import pytest

from likelens.errors import Conflict, InvalidInput
from likelens.recognition.head import Head, check_backbone, has_blocks
from likelens.recognition.whitening import fit_whitening
from tests.training.catalogues import DIMENSION, make_noisy_vectors

HEAD = Head(np.array([[3, 0, 0], [0, 0, 1]], np.float32), np.array([0, 4], np.float32))


def test_a_head_survives_its_file():
    head = Head.from_weights(HEAD.to_weights("a@1"))
    assert head.dimension == 2
    np.testing.assert_allclose(head(np.array([[1, 0, 0]], np.float32)), [[0.6, 0.8]])


def test_weights_are_refused_on_another_backbone():
    check_backbone(HEAD.to_weights("a@1"), "a@1")
    with pytest.raises(Conflict, match="trained on a@1 and cannot run on a@2"):
        check_backbone(HEAD.to_weights("a@1"), "a@2")


def test_the_file_says_whether_it_has_blocks():
    assert not has_blocks(HEAD.to_weights("a@1"))
    assert has_blocks(HEAD.to_weights("a@1", {"norm.weight": np.ones(2, np.float32)}))


@pytest.mark.parametrize("read", [Head.from_weights, has_blocks])
@pytest.mark.parametrize("data", [b"", b"not a model at all", HEAD.to_weights("a@1")[:40]])
def test_a_damaged_file_gives_a_clear_error(read, data):
    with pytest.raises(InvalidInput, match="damaged"):
        read(data)


def test_whitening_does_not_blow_up_noise_in_directions_that_training_never_saw():
    labels = np.repeat(np.arange(20), 10)
    vectors = np.pad(make_noisy_vectors(labels), ((0, 0), (0, 200)))
    head = fit_whitening(vectors, labels, DIMENSION + 200, shrinkage=0.1)
    noise = np.random.default_rng(0).normal(0, 0.1 / np.sqrt(vectors.shape[1]), vectors.shape)  # a cosine of 0.995
    assert (head(vectors) * head(vectors + noise)).sum(1).mean() > 0.7


def test_what_the_server_imports_needs_no_torch():
    modules = "likelens.quality, likelens.recognition.head, likelens.training.task"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)
