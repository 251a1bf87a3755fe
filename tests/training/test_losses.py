"""Each loss against a slow loop over its formula, and against pytorch-metric-learning."""

import itertools
import math
from typing import get_args

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_metric_learning import distances, miners, reducers
from pytorch_metric_learning import losses as oracle

from likelens.errors import InvalidInput
from likelens.learning import losses
from likelens.schemas.training import LossName, TrainingOptions

CLASSES, DIMENSION = 4, 3  # in three dimensions, random angles reach every branch of every margin
VARIANTS = [
    *({"loss": name} for name in get_args(LossName)),
    {"loss": "contrastive", "squared": True},
    {"loss": "triplet", "squared": True},
    {"loss": "triplet", "miner": "batch-hard"},
    {"loss": "triplet", "miner": "all"},
    {"loss": "sphereface", "margin": 4},
    {"loss": "arcface", "easy_margin": True},
    {"loss": "arcface", "sub_centres": 3},
    {"loss": "arcface", "margin": 1.2},
    {"preset": "arcface"},
    {"preset": "am-softmax"},
]
every_variant = pytest.mark.parametrize("variant", VARIANTS, ids=lambda v: "-".join(map(str, v.values())))


def make_batch(seed, size=14):
    torch.manual_seed(seed)
    return torch.randn(size, DIMENSION, dtype=torch.float64, requires_grad=True), torch.randint(CLASSES, (size,))


def build_variant(**variant):
    return losses.build_loss(TrainingOptions(**variant), CLASSES, DIMENSION).double()


def compute_cosine(a, b):
    return a @ b / (a.norm() * b.norm())


def compute_mean(terms):
    return sum(terms) / len(terms)


def compute_reference_pair_loss(name, loss, x, y):
    def d(i, j):
        return (x[i] / x[i].norm() - x[j] / x[j].norm()).norm() ** (2 if loss.squared else 1)

    def weight(i, j):
        return (loss.scale * compute_cosine(x[i], x[j])).exp()

    items = range(len(y))
    positives = [[p for p in items if p != a and y[p] == y[a]] for a in items]
    negatives = [[n for n in items if y[n] != y[a]] for a in items]
    pairs = [(a, p) for a in items for p in positives[a]]
    if name == "infonce":
        return compute_mean(
            [-(weight(a, p) / (weight(a, p) + sum(weight(a, n) for n in negatives[a]))).log() for a, p in pairs]
        )
    if name == "contrastive":
        negative_terms = [loss.margin - d(a, n) for a in items for n in negatives[a] if d(a, n) < loss.margin]
        return compute_mean([d(a, p) for a, p in pairs]) + compute_mean(negative_terms)
    gaps = []
    for a in filter(positives.__getitem__, items):
        near, far = [d(a, p) for p in positives[a]], [d(a, n) for n in negatives[a]]
        if loss.miner == "all":
            gaps += [p - n for p, n in itertools.product(near, far)]
        elif loss.miner == "batch-hard":
            gaps.append(max(near) - min(far))
        else:
            gaps.append(max(near) - min([n for n in far if n > max(near)] or far))
    return compute_mean([(gap + loss.margin).clamp_min(0) for gap in gaps])


def compute_reference_score(name, loss, cos, is_target):
    theta, m = cos.acos(), getattr(loss, "margin", 0)
    if name == "airface":
        return (math.pi - 2 * (theta + m * is_target)) / math.pi
    if is_target and name == "cosface":
        return cos - m
    if is_target and name == "sphereface":
        k = int(m * theta.item() / math.pi)
        return (-1) ** k * (m * theta).cos() - 2 * k
    if is_target and name == "arcface":
        if loss.easy_margin:
            return (theta + m).cos() if cos > 0 else cos
        return (theta + m).cos() if theta <= math.pi - m else cos - m * math.sin(m)
    return cos


def compute_reference_centre_loss(name, loss, x, y):
    centres = loss.centres.view(CLASSES, -1, DIMENSION)
    measure = torch.dot if name == "softmax" else compute_cosine
    rows = [[max(measure(item, centre) for centre in label) for label in centres] for item in x]
    scale = math.sqrt(2) * math.log(CLASSES - 1) if name.startswith("adacos") else getattr(loss, "scale", 1)
    if name == "adacos":
        mass = sum(math.exp(scale * c.item()) for i, row in enumerate(rows) for k, c in enumerate(row) if k != y[i])
        median = sorted(row[y[i]].acos().item() for i, row in enumerate(rows))[(len(y) - 1) // 2]
        scale = math.log(mass / len(y)) / math.cos(min(math.pi / 4, median))
    terms = []
    for row, label in zip(rows, y.tolist(), strict=True):
        weights = [(scale * compute_reference_score(name, loss, c, k == label)).exp() for k, c in enumerate(row)]
        terms.append(-(weights[label] / sum(weights)).log())
    return compute_mean(terms)


def assert_same(actual, expected, inputs):
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-6)
    gradients = [torch.autograd.grad(value, inputs) for value in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-6)


@every_variant
@pytest.mark.parametrize("seed", range(3))
def test_matches_a_slow_loop_in_value_and_gradient(variant, seed):
    x, y = make_batch(seed)
    loss = build_variant(**variant)
    slow = compute_reference_centre_loss if isinstance(loss, losses.CentreLoss) else compute_reference_pair_loss
    assert_same(loss(x, y), slow(TrainingOptions(**variant).loss, loss, x, y), [x, *loss.parameters()])


SIZES = {"num_classes": CLASSES, "embedding_size": DIMENSION}
MEAN = reducers.MeanReducer()
ORACLES = [
    ({"loss": "contrastive"}, oracle.ContrastiveLoss()),
    ({"loss": "triplet", "miner": "all"}, oracle.TripletMarginLoss(0.2, reducer=MEAN)),
    (
        {"loss": "triplet", "miner": "all", "squared": True},
        oracle.TripletMarginLoss(0.2, reducer=MEAN, distance=distances.LpDistance(power=2)),
    ),
    ({"loss": "triplet", "miner": "batch-hard"}, oracle.TripletMarginLoss(0.2, reducer=MEAN)),
    ({"loss": "infonce", "scale": 10}, oracle.NTXentLoss(temperature=0.1)),
    ({"loss": "proxynca", "scale": 6}, oracle.ProxyNCALoss(**SIZES, softmax_scale=3)),
    ({"loss": "normsoftmax", "scale": 20}, oracle.NormalizedSoftmaxLoss(**SIZES, temperature=0.05)),
    ({"loss": "sphereface", "margin": 4, "scale": 8}, oracle.SphereFaceLoss(**SIZES, margin=4, scale=8)),
    ({"preset": "cosface"}, oracle.CosFaceLoss(**SIZES, margin=0.35, scale=64)),
    ({"preset": "arcface"}, oracle.ArcFaceLoss(**SIZES, margin=0.5, scale=64)),
    (
        {"preset": "arcface", "sub_centres": 3},
        oracle.SubCenterArcFaceLoss(**SIZES, margin=0.5, scale=64, sub_centers=3),
    ),
]


@pytest.mark.parametrize(("variant", "expected"), ORACLES, ids=[type(loss).__name__ for _, loss in ORACLES])
def test_matches_pytorch_metric_learning(variant, expected):
    x, y = make_batch(0, size=40)
    actual = build_variant(**variant)
    for parameter in expected.parameters():
        parameter.data = actual.centres.detach().view(-1, DIMENSION)
    mined = miners.BatchHardMiner()(x, y) if variant.get("miner") == "batch-hard" else None
    # Their SphereFace multiplies by the embedding's length, so both get unit vectors.
    assert_same(actual(x / x.norm(dim=1, keepdim=True), y), expected(x / x.norm(dim=1, keepdim=True), y, mined), [x])


@every_variant
@given(signs=st.lists(st.sampled_from([-1.0, 1.0]), min_size=6, max_size=6), labels=st.integers(1, CLASSES))
def test_gradients_are_finite_at_cosines_of_one_and_minus_one(variant, signs, labels):
    loss = build_variant(**variant).float()
    for centres in loss.parameters():
        centres.data = torch.eye(DIMENSION)[0].repeat(CLASSES, loss.sub_centres)
    x = (torch.tensor(signs)[:, None] * torch.eye(DIMENSION)[0]).requires_grad_()
    value = loss(x, torch.arange(6) % labels)
    assert value.isfinite()
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(value, [x, *loss.parameters()]))


@pytest.mark.parametrize("name", ["contrastive", "triplet", "infonce"])
def test_a_batch_with_nothing_to_learn_from_costs_nothing(name):
    assert build_variant(loss=name)(torch.eye(3, dtype=torch.float64), torch.arange(3)).item() == 0


@pytest.mark.parametrize("name", ["sphereface", "cosface", "arcface", "airface"])
@given(margin=st.floats(0, 1))
def test_a_wider_angle_never_scores_higher(name, margin):
    loss = build_variant(loss=name, margin=1 + 3 * margin if name == "sphereface" else margin)
    scores = loss.own_score(torch.linspace(0, math.pi, 500, dtype=torch.float64).cos())
    assert (scores.diff() <= 1e-9).all()


def test_adacos_learns_from_two_labels_and_keeps_its_scale_in_evaluation():
    x, y = make_batch(0)
    loss = losses.AdaCos(2, DIMENSION).double().eval()
    assert torch.autograd.grad(loss(x, y % 2), x)[0].norm() > 0.01
    assert loss.running_scale.item() == pytest.approx(math.sqrt(2) * math.log(2))


def test_sampled_centres_equal_the_full_loss_when_the_sample_covers_them():
    x, y = make_batch(0)
    loss = build_variant(loss="arcface")
    full = loss(x, y)
    loss.sampled = True
    sampled = loss(x, y)
    sampled.backward()
    assert sampled.item() == pytest.approx(full.item())
    assert loss.centres.grad.is_sparse


@pytest.mark.parametrize(
    ("variant", "message"),
    [({"loss": "softmax", "margin": 0.2}, "takes no margin"), ({"loss": "sphereface", "margin": 0.5}, "from 1 to 4")],
)
def test_a_setting_that_makes_no_sense_for_the_loss_is_refused(variant, message):
    with pytest.raises(InvalidInput, match=message):
        build_variant(**variant)


def test_a_preset_fills_in_only_what_is_unset():
    assert losses.settings_of(TrainingOptions(preset="am-softmax", margin=0.1)) == {
        "scale": 30,
        "margin": 0.1,
        "sub_centres": 1,
    }
    with pytest.raises(ValueError, match="is for the loss arcface"):
        TrainingOptions(preset="arcface", loss="triplet")
