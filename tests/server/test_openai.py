"""OpenAI's protocol, through OpenAI's own package."""

import base64
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import openai
import pytest
from openai.types import CreateEmbeddingResponse, ErrorObject, Model

from harness.processes import MODELS
from harness.tiny_clip import save_tiny_clip
from likelens.schemas.collections import CollectionRequest
from tests.support import picture

IMAGE = {"extra_body": {"modality": "image"}}


def client_of(live, key="reads"):
    return openai.OpenAI(base_url=f"{live.url}/v1", api_key=key, max_retries=0)


def data_uri(content):
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


def vectors(reply):
    assert [each.index for each in reply.data] == list(range(len(reply.data)))
    return np.array([each.embedding for each in reply.data])


@pytest.fixture(scope="module")
def live(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("openai") / "data", api_key="writes", read_only_key="reads") as live:
        yield live


def test_phrases_get_the_vectors_of_embed_in_either_encoding(live):
    create, phrases = partial(client_of(live).embeddings.create, model="tiny-clip"), ["a red shoe", "cat"]
    expected = live.client.embed(texts=phrases).vectors
    assert vectors(create(input=phrases)).tolist() == expected  # the package asks for base64 by itself
    assert vectors(create(input=phrases, encoding_format="float", dimensions=48, user="a")).tolist() == expected
    assert vectors(create(input="cat")).tolist() == expected[1:]
    short, long, longer = (create(input="cat " * count).usage for count in (1, 500, 1000))
    assert 0 < short.prompt_tokens == short.total_tokens < long.prompt_tokens == longer.prompt_tokens
    raw = live.http.post("/v1/embeddings", json={"input": "cat"}, headers={"X-API-Key": "reads"}).json()
    assert CreateEmbeddingResponse.model_validate(raw, strict=True).model == "tiny-clip"
    assert live.client.collections() == []


@pytest.mark.both_stores
def test_images_come_by_url_or_data_uri_and_each_model_gives_its_own_vectors(serve, tmp_path, tiny_clip):
    live, other = serve(allow_private_urls=True), MODELS / "stand-ins" / "second-clip"
    if not (other / "tokenizer.json").exists():
        save_tiny_clip(other, seed=1)
    (tmp_path / "1.png").write_bytes(picture(1))
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site,
        live.client.using("second") as second,
    ):
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        live.service.collections.put("second", CollectionRequest(model=str(other)), None)
        inputs, client = [f"http://127.0.0.1:{site.server_port}/1.png", data_uri(picture(2))], client_of(live)
        for name, own in {"tiny-clip": live.client, "second-clip": second}.items():
            reply = client.embeddings.create(model=name, input=inputs, **IMAGE)
            assert np.allclose(vectors(reply), own.embed([picture(1), picture(2)]).vectors, atol=0.01)
            assert (reply.model, reply.usage.total_tokens) == (name, 2)
        site.shutdown()
    assert [model.id for model in client.models.list()] == ["second-clip", "tiny-clip"]
    model = Model.model_validate(live.http.get("/v1/models/tiny-clip").json(), strict=True)
    assert (model.capabilities, client.models.retrieve(tiny_clip).id) == (["embed", "image_embed"], "tiny-clip")


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"model": "text-embedding-3-small"}, openai.NotFoundError, "It has: tiny-clip"),
        ({"input": []}, openai.BadRequestError, "input"),
        ({"input": ["cat", " "]}, openai.BadRequestError, "blank"),
        ({"input": ["cat"] * 2049}, openai.BadRequestError, "2048"),
        ({"input": [[1, 2]]}, openai.BadRequestError, "send text"),
        ({"dimensions": 8}, openai.BadRequestError, "48 numbers"),
        ({"extra_body": {"modality": "audio"}}, openai.BadRequestError, "modality"),
        ({"input": data_uri(picture(1))}, openai.BadRequestError, '"modality": "image"'),
        ({"input": "/etc/hostname", **IMAGE}, openai.BadRequestError, "neither"),
        ({"input": [data_uri(picture(1)), data_uri(b"junk")], **IMAGE}, openai.BadRequestError, "Input 1: "),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, openai.AuthenticationError, "API key"),
    ],
)
def test_errors_have_openai_s_form(live, options, kind, words):
    with pytest.raises(kind) as raised:
        client_of(live).embeddings.create(**{"model": "tiny-clip", "input": "cat"} | options)
    assert raised.value.body.keys() == {"message", "type", "param", "code"}
    assert words in ErrorObject.model_validate(raised.value.body).message


def test_a_url_passes_the_guard_and_an_unknown_route_has_openai_s_form_too(live):
    client = client_of(live, "writes")
    with pytest.raises(openai.BadRequestError) as raised:
        client.embeddings.create(model="tiny-clip", input=f"{live.url}/static/logo.svg", **IMAGE)
    assert raised.value.code == "private_address"
    with pytest.raises(openai.NotFoundError) as raised:
        client.chat.completions.create(model="tiny-clip", messages=[])
    assert raised.value.type == "invalid_request_error"
