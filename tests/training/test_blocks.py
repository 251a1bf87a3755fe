"""Fine-tuning that needs the image tower, on tiny backbones with random weights."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from likelens.encoding.blocks import LastBlocks
from likelens.encoding.models import resolve
from likelens.encoding.towers import ImageTower
from likelens.errors import InvalidInput
from likelens.recognition.head import Head, has_blocks
from likelens.recognition.training_metadata import TrainingMetadata
from likelens.training import backbone, block_training
from likelens.training.finetune import finetune
from likelens.training.task import ActiveModel, Examples
from tests.training.catalogues import get_table_metrics, make_task, make_texture_image

TEXT = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2}
VISION = TEXT | {"image_size": 32, "patch_size": 8}
CONFIGS = {
    "dinov2": lambda: transformers.Dinov2Config(**VISION),
    "dinov2_with_registers": lambda: transformers.Dinov2WithRegistersConfig(**VISION),
    "siglip": lambda: transformers.SiglipConfig(text_config=TEXT, vision_config=VISION),
    "clip": lambda: transformers.CLIPConfig(text_config=TEXT, vision_config=VISION, projection_dim=16),
}


def make_tiny_model(family, directory):
    torch.manual_seed(0)
    transformers.AutoModel.from_config(CONFIGS[family]()).save_pretrained(directory)
    steps = {"size": {"width": 32, "height": 32}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (directory / "preprocessor_config.json").write_text(json.dumps(steps))
    return resolve(str(directory))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_tiny_model("siglip", tmp_path_factory.mktemp("model"))


def make_image_examples(model, labels, images_per_label, first_seed=0):
    image_keys = [(label, first_seed + seed) for label in range(labels) for seed in range(images_per_label)]
    ids, names = [f"{label}/{seed}" for label, seed in image_keys], [str(label) for label, _ in image_keys]
    examples = Examples(ids, names, None, None, [make_texture_image(*image_key) for image_key in image_keys], ids)
    return replace(examples, vectors=backbone.create_embedder(model, "cpu")(examples, ignore_progress))


def ignore_progress(*_):
    pass


@pytest.mark.parametrize("family", CONFIGS)
def test_the_two_halves_make_the_whole_tower(family, tmp_path):
    model = make_tiny_model(family, tmp_path)
    pixels = torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8)
    blocks = LastBlocks(model, 2)
    torch.testing.assert_close(blocks(blocks.front(pixels)), ImageTower(model)(pixels))

    for parameter in blocks.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    tensors = {name: tensor.numpy() for name, tensor in blocks.tower_tensors().items()}
    (file := tmp_path / "tuned").write_bytes(Head(np.eye(2), np.zeros(2)).to_weights(model.identity, tensors))
    torch.testing.assert_close(blocks(blocks.front(pixels)), ImageTower(model, file)(pixels))
    assert not any("embeddings" in name or ".0.mlp" in name for name in tensors)


def test_trained_blocks_are_published_as_the_report_measured_them(model, tmp_path):
    collection, queries = make_image_examples(model, 20, 8), make_image_examples(model, 20, 2, first_seed=100)
    result = finetune(make_task(collection, model, queries, checkpoints=tmp_path, blocks=2, epochs=3), ignore_progress)
    assert has_blocks(result.weights)
    assert [point.epoch for point in result.report.blocks_curve] == [1, 2, 3]

    tower, head = backbone.create_embedder(model, "cpu", result.weights), Head.from_weights(result.weights)
    assert not np.allclose(tower(queries, ignore_progress), queries.vectors, atol=0.01)
    nearest = (head(tower(queries, ignore_progress)) @ head(tower(collection, ignore_progress)).T).argmax(1)
    table = get_table_metrics(result.report, "queries")
    assert table["after"]["recall@1"] == pytest.approx(np.mean(np.array(collection.labels)[nearest] == queries.labels))
    assert table["after"]["map@r"] > table["before"]["map@r"] + 0.2


def test_active_blocks_are_retrained_as_the_baseline(model, tmp_path):
    collection = make_image_examples(model, 6, 8)
    options = {"checkpoints": tmp_path, "blocks": 1, "epochs": 1, "scale": 16}
    weights = finetune(make_task(collection, model, **options), ignore_progress).weights
    metadata = TrainingMetadata.from_weights(weights)
    assert metadata.options.blocks == 1
    assert (
        len(metadata.calibration_scores.search_impostor.distances) == 2 * 8
    )  # the split itself holds out no label of so few

    active_vectors = Head.from_weights(weights)(
        backbone.create_embedder(model, "cpu", weights)(collection, ignore_progress)
    )
    again = make_task(
        replace(collection, active_vectors=active_vectors),
        model,
        active_model=ActiveModel(weights, metadata),
        **options,
    )
    report = finetune(again, ignore_progress).report
    assert get_table_metrics(report, "known labels")["in use"] == get_table_metrics(report, "known labels")["after"]
    assert not report.better
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("stop", [0.3, 0.7], ids=["in the validation run", "in the refit"])
def test_an_interrupted_run_resumes_to_the_same_weights(model, tmp_path, monkeypatch, stop):
    monkeypatch.setattr(block_training, "CHECKPOINT_SECONDS", 0)
    job = make_task(make_image_examples(model, 20, 8), model, checkpoints=tmp_path, blocks=1, epochs=3)
    full_progress, resumed_progress = [], []
    expected = finetune(job, lambda done, _: full_progress.append(done))

    def interrupt(done, total):
        if done / total > stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        finetune(job, interrupt)
    assert list(tmp_path.iterdir())
    monkeypatch.setattr(backbone, "CACHE_BYTES", 0)  # nor does the cache change the result
    assert finetune(job, lambda done, _: resumed_progress.append(done)).weights == expected.weights
    assert [done for done in full_progress if 0 < done < 250]
    assert not [done for done in resumed_progress if 0 < done < 250]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("labelled", [False, True], ids=["no labels", "one image a label"])
def test_singleton_labels_train_on_augmented_views(model, labelled):
    collection = make_image_examples(model, 40, 1)
    collection = collection if labelled else replace(collection, labels=[None] * 40)
    result = finetune(make_task(collection, model), ignore_progress)
    report = result.report
    assert (report.options.loss, report.images, report.labels) == ("infonce", 160, 40)
    assert "augmented views of 40 images" in report.explanation
    assert (
        get_table_metrics(report, "known labels")["after"]["map@r"]
        > get_table_metrics(report, "known labels")["before"]["map@r"]
    )
    if labelled:
        active_model = ActiveModel(result.weights, TrainingMetadata.from_weights(result.weights))
        table = get_table_metrics(
            finetune(make_task(collection, model, active_model=active_model), ignore_progress).report, "known labels"
        )
        assert table["in use"] == table["after"]


def test_blocks_need_images_and_a_model_that_deep(model, tmp_path):
    collection = make_image_examples(model, 4, 4)
    with pytest.raises(InvalidInput, match="this model has 3"):
        finetune(make_task(collection, model, checkpoints=tmp_path, blocks=4), ignore_progress)
    with pytest.raises(InvalidInput, match="was sent as a vector"):
        finetune(
            make_task(replace(collection, images=[None] * 16), model, checkpoints=tmp_path, blocks=1), ignore_progress
        )
