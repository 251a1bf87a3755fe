"""Segments, outlines and the compact form of regions, each against a slow, obvious version."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.cluster.hierarchy import fcluster, linkage

from harness.scenes import overlap
from likelens.common.arrays import unit
from likelens.images.geometry import WHOLE
from likelens.images.parts.outlines import Edges
from likelens.images.parts.overlaps import best_apart, over_union, within
from likelens.images.parts.proposals import Proposals, tiles
from likelens.images.parts.segments import Tree, boxes_of, members_of
from likelens.store.tables.compact import compact, is_compact
from likelens.store.tables.sql import pack, unpack

seeds = st.integers(0, 2**16)


def random_boxes(random, count):
    corners = random.uniform(0, 0.6, (count, 2))
    return np.hstack([corners, corners + random.uniform(0.1, 0.4, (count, 2))]).astype(np.float32)


@given(seeds, st.integers(2, 6), st.integers(2, 6), st.integers(1, 40))
def test_a_cut_is_ward_s_clustering_of_looks_and_places(seed, down, across, count):
    tokens = np.random.default_rng(seed).normal(size=(down, across, 8)).astype(np.float32)
    flat, places = tokens.reshape(-1, 8), np.indices((down, across)).reshape(2, -1).T
    expected = fcluster(linkage(np.hstack([unit(flat - flat.mean(0)), 0.3 * places]), "ward"), count, "maxclust")
    members = Tree.of(tokens, 0.3).cut(count)
    assert {tuple(row) for row in members.astype(bool)} == {tuple(expected == each) for each in set(expected)}


@pytest.mark.parametrize("smooth", [False, True])
def test_a_blank_picture_still_has_its_segments(smooth):
    assert Tree.of(np.ones((4, 4, 8), np.float32), 0.1, smooth).cut(5).sum(0).tolist() == [1] * 16


@given(st.lists(st.integers(0, 9), min_size=2, max_size=2, unique=True), st.integers(0, 5))
def test_a_rectangle_of_tokens_gives_its_own_box_back(columns, top):
    box = np.array([[min(columns) / 9, top / 6, max(columns) / 9, 1]], np.float32)
    assert boxes_of(members_of(box, (6, 9)), (6, 9)) == pytest.approx(box, abs=1e-3)


@given(seeds)
def test_the_boxes_that_are_kept_are_apart_and_each_other_one_lost_to_a_better(seed):
    random = np.random.default_rng(seed)
    boxes, merits = random_boxes(random, 20), random.random(20)
    kept = best_apart(merits, over_union(boxes) > 0.2).tolist()
    for place, box in enumerate(boxes):
        rivals = [other for other in kept if merits[other] > merits[place] and overlap(box, boxes[other]) > 0.2]
        assert (place in kept) == (not rivals)


@given(seeds)
def test_a_rough_box_moves_onto_the_outline_beside_it(seed):
    random = np.random.default_rng(seed)
    [box], size = random_boxes(random, 1), (500, 300)
    image = Image.fromarray(random.integers(90, 110, (300, 500, 3), np.uint8))
    image.paste((200, 30, 30), tuple(np.rint(box * np.tile(size, 2)).astype(int)))
    rough = (box + random.uniform(-0.15, 0.15, 4) * np.tile(box[2:] - box[:2], 2)).clip(0, 1)
    assert overlap(Edges(image).snapped(rough[None])[0], box) > 0.75


@given(st.integers(1, 9000), st.integers(1, 9000))
def test_tiles_share_the_picture(width, height):
    parts = np.array(tiles((width, height)))
    assert (parts[:, 2:] - parts[:, :2]).prod(1).sum() == pytest.approx(1)
    assert np.triu(over_union(parts), 1).max() < 1e-6


def test_a_box_in_a_crop_is_placed_in_the_whole_picture():
    assert within(np.array([WHOLE, (0.5, 0, 1, 0.5)]), (0.2, 0.4, 0.6, 1)) == pytest.approx(
        np.array([(0.2, 0.4, 0.6, 1), (0.4, 0.4, 0.6, 0.7)])
    )


def test_a_thing_is_named_once_and_a_stranger_never():
    whole, left, part, right, corner = WHOLE, (0, 0, 0.4, 1), (0.1, 0, 0.3, 0.5), (0.6, 0, 1, 0.7), (0.6, 0.8, 1, 1)
    proposals = Proposals(np.array([whole, left, part, right, corner]), np.zeros(5), np.zeros(5))
    likeness, alike = np.array([0.1, 0.6, 0.65, 0.4, -0.5]), np.eye(5)
    assert proposals.things(likeness, 0, alike).tolist() == [1, 3]
    alike[0, 1] = alike[1, 0] = 0.4
    assert proposals.things(likeness, 0, alike).tolist() == [0]


@given(seeds, st.integers(2, 800))
def test_compact_vectors_stay_close_and_can_be_packed_again(seed, dimension):
    random = np.random.default_rng(seed)
    vectors = unit(random.normal(size=(3, dimension)) * np.where(random.random(dimension) < 0.005, 8, 1))
    blobs = compact(vectors)
    assert (is_compact(blobs[0]), is_compact(pack(vectors[0]))) == (True, False)
    assert len(blobs[0]) <= 0.54 * dimension + 21
    # At worst, one number fills a block and each of its 31 others is half a step off.
    assert (unpack(blobs) * vectors).sum(1).min() > (1 + 31 / 15**2) ** -0.5 - 0.005
    ordinary = unit(random.normal(size=(3, 768)))
    assert (unpack(compact(ordinary)) * ordinary).sum(1).min() > 0.995
    assert unpack(compact(unpack(blobs))) == pytest.approx(unpack(blobs), abs=0.005)
