"""Buckets as sources and as a place for backups, against a real S3 server on loopback."""

import base64
import socket
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from botocore.utils import InstanceMetadataFetcher
from hypothesis import given
from hypothesis import strategies as st

from harness.processes import server_process
from likelens.common.s3 import S3Path
from likelens.errors import Conflict, Forbidden, InvalidInput, LikelensError
from likelens.sources import entries
from likelens.sources.entries import check_allowed_object
from tests.support import ids, picture, run, run_json

PARTS = st.lists(st.sampled_from(["a", "ab", "..", ""]), max_size=4)


def counts(reply):
    return {
        name: count
        for name in ("indexed", "updated", "unchanged", "skipped", "pruned")
        if (count := getattr(reply, name))
    }


@pytest.mark.both_stores
def test_a_prefix_syncs_as_a_folder_does(live, bucket, monkeypatch):
    odd = "photos/pear/" + unicodedata.normalize("NFD", "é\u202f+&%20?#.PNG")
    bucket.put({f"photos/apple/{n}.png": picture(n) for n in range(5)} | {odd: picture(5), "photos/bare": picture(6)})
    bucket.put({"photos/notes.txt": b"a", "photos/.cache/1.png": picture(7), "photos/empty/": b""})
    bucket.put({"photos/_SUCCESS": b"", "photos-old/1.png": picture(8)})
    client = live.client
    reply = client.index(bucket / "photos", label_from_folder=True)
    assert (counts(reply), reply.failed) == ({"indexed": 7}, [])
    assert {each.name for each in reply.left_out} == {"photos/notes.txt", "photos/.cache", "photos/_SUCCESS"}
    [best] = client.search(bucket / odd, 1).results
    assert (best.id, best.label, best.original) == ("photos/pear/é\u202f+&%20?#.PNG", "pear", bucket / odd)
    assert [(each.name, each.location) for each in client.sources()] == [("photos", bucket / "photos")]
    with monkeypatch.context() as patch:
        patch.delattr(S3Path, "read")
        assert counts(client.index(bucket / "photos/", label_from_folder=True)) == {"unchanged": 7}

    client.update("photos/apple/0.png", metadata={"price": 1})
    client.delete("photos/apple/1.png")
    bucket.move("photos/apple/0.png", "photos/apple/moved.png")
    bucket.put({"photos/apple/2.png": picture(20)})
    bucket.remove("photos/apple/3.png")
    embedded = live.embedded
    reply = client.index(bucket / "photos", label_from_folder=True, prune=True)
    assert counts(reply) == {"indexed": 2, "unchanged": 3, "skipped": 1, "pruned": 2}
    assert (client.get("photos/apple/moved.png").metadata, live.embedded) == ({"price": 1}, embedded + 1)
    assert ids(client.search(picture(20), 1)) == ["photos/apple/2.png"]


def test_every_page_of_a_listing_is_read_and_a_bucket_that_lost_its_images_prunes_nothing(live, bucket):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(bucket.put, ({f"{n:04}.txt": b""} for n in range(1001))))
    bucket.put({"last.png": picture(1)})
    assert live.client.index(f"s3://{bucket.name}").ids == [f"{bucket.name}/last.png"]
    bucket.remove("last.png")
    with pytest.raises(Conflict, match=f"s3://{bucket.name} looks unmounted"):
        live.client.prune(bucket / "")
    with pytest.raises(InvalidInput, match="nothing under"):
        live.client.index(bucket / "mistyped")
    assert (len(live.client.sources()), live.client.prune(bucket / "", force=True)) == (1, 1)


def test_a_manifest_in_a_bucket_leads_to_objects_and_never_to_local_files(live, bucket, tmp_path):
    (tmp_path / "local.png").write_bytes(picture(9))
    rows = [
        "img\\1.png,1",
        f"{bucket / 'other/2.png'},2",
        "img/3.png,3",
        f"{tmp_path}/local.png,4",
        "s3://absent/1.png,5",
    ]
    bucket.put({"shop/img/1.png": picture(1), "other/2.png": picture(2), "shop/img/3.png": picture(3)})
    bucket.put({"shop/items.csv": "\n".join(["path,price", *rows])})
    reply = live.client.index(bucket / "shop/items.csv")
    assert reply.ids == ["shop/img/1.png", "shop/../other/2.png", "shop/img/3.png"]
    assert [each.error.code for each in reply.failed] == ["unreadable_file", "s3_refused"]
    assert live.client.preview(bucket / "shop/items.csv").count == 5

    live.client.update("shop/img/1.png", label="edited")
    bucket.move("shop/img/1.png", "shop/img/one.png")
    bucket.put({"shop/items.csv": "\n".join(["path,price", "img/one.png,1", rows[1] + "0"])})
    assert counts(live.client.index(bucket / "shop/items.csv", prune=True)) == {"indexed": 1, "updated": 1, "pruned": 2}
    assert live.client.get("shop/img/one.png").label == "edited"
    (tmp_path / "local.csv").write_text(f"url\n{bucket / 'shop/img/3.png'}\n")
    assert live.client.index(tmp_path / "local.csv").ids == [bucket / "shop/img/3.png"]


def test_over_http_a_bucket_must_be_allowed(serve, bucket):
    client = serve(allowed_paths=bucket / "open").client
    bucket.put({"open/1.png": picture(1), "opened/2.png": picture(2), "closed/3.png": picture(3)})
    bucket.put({"open/items.csv": f"path\n1.png\n../closed/3.png\n{bucket / 'open/../closed/4.png'}\n"})
    for key in ("", "closed", "opened", "open/../closed"):
        for request in ({"folder": bucket / key}, {"manifest": bucket / f"{key}/items.csv"}):
            with pytest.raises(Forbidden, match="--allowed-paths"):
                client.index_on_server(**request)
    assert client.wait(client.index_on_server(folder=bucket / "open")).result["indexed"] == 1
    job = client.wait(client.index_on_server(manifest=bucket / "open/items.csv"))
    assert [each.error.code for each in job.failed] == ["path_not_allowed"] * 2
    sent = base64.b64encode(f"url\n{bucket / 'open/1.png'}\n".encode()).decode()
    job = client.wait(client.index_on_server(manifest="a.csv", manifest_base64=sent))
    assert [each.error.code for each in job.failed] == ["invalid_url"]
    assert [item.id for item in client.items()] == ["open/1.png"]


@given(PARTS, st.lists(st.sampled_from(["a", "ab"]), max_size=2), st.sampled_from(["b", "bb"]))
def test_only_keys_under_an_allowed_prefix_pass(key, prefix, name):
    within = [Path("/"), Path(), Path("/".join(["s3://b", *prefix]))]
    try:
        check_allowed_object(S3Path(name, "/".join(key)), within)
    except Forbidden:
        assert name != "b" or ".." in key or key[: len(prefix)] != prefix
    else:
        assert (name, key[: len(prefix)], ".." in key) == ("b", prefix, False)


@pytest.mark.both_stores
def test_backups_and_exports_go_to_a_bucket_and_come_back(serve, bucket, tmp_path):
    live = serve(model="none")
    live.client.index({"id": f"{n}", "vector": [1, n]} for n in range(5))
    size = run_json("backup", bucket / "nightly/all.backup", url=live.url)["bytes"]
    assert bucket.client.head_object(Bucket=bucket.name, Key="nightly/all.backup")["ContentLength"] == size
    assert run_json("restore", bucket / "nightly/all.backup", data=tmp_path / "new") == {"collections": {"default": 5}}
    for name in ("all.jsonl", "all.parquet", "all.npz"):
        live.client.export(bucket / name)
        assert live.client.index(bucket / name).unchanged == 5
    for target, words in {bucket / "nightly/": "Add a file's name", "s3://no!/a": "Write s3://"}.items():
        with pytest.raises(InvalidInput, match=words):
            live.client.backup(target)


def test_credentials_reach_no_log_no_item_and_no_error(bucket, s3, tmp_path, tiny_clip, monkeypatch):
    key, secret = s3.environment["AWS_ACCESS_KEY_ID"], s3.environment["AWS_SECRET_ACCESS_KEY"]
    with_password = f"s3://{key}:{secret}@{bucket.name}/photos/1.png"
    bucket.put({"photos/1.png": picture(1), "photos/items.csv": f"url\n{with_password}\n"})
    options = {"model": tiny_clip, "log_level": "debug", "allowed_paths": bucket / ""}
    with server_process(tmp_path / "data", "--index", bucket / "photos", **options) as server:
        client = server.client
        assert client.wait(client.jobs()[-1]).result["indexed"] == 1
        shown = [client.wait(client.index_on_server(manifest=bucket / "photos/items.csv")), *client.items()]
        shown += [client.sources(), run("index", with_password, url=server.url).stderr]
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"wrong{secret}")
        shown.append(run("backup", bucket / "all.backup", url=server.url).stderr)
    assert "SignatureDoesNotMatch" in shown[-1]
    assert "give credentials in the AWS_ variables" in shown[-2]
    stored = (tmp_path / "data/likelens.db").read_bytes().decode("latin-1")
    assert not [text for text in (str(shown), server.log.read_text(), stored) if key in text or secret in text]


def test_each_trouble_is_named_and_no_metadata_address_is_asked(live, bucket, monkeypatch):
    def failure(source):
        with pytest.raises(LikelensError) as raised:
            live.client.index(source)
        return raised.value.code

    bucket.put({"1.png": picture(1)})
    monkeypatch.setattr(entries, "MAX_IMAGE_BYTES", 10)
    failed = live.client.index([bucket / "1.png", bucket / "2.png"]).failed
    assert [each.error.code for each in failed] == ["image_too_large", "s3_refused"]
    assert failure("s3://absent/photos") == failure(bucket / "absent.csv") == "s3_refused"
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        assert failure(bucket / "") == "s3_unreachable"
    asked = []
    monkeypatch.setattr(InstanceMetadataFetcher, "retrieve_iam_role_credentials", lambda _: asked.append(1))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.delenv(name)
    assert (failure(bucket / ""), asked) == ("s3_no_credentials", [])
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    assert (failure(bucket / ""), asked) == ("s3_no_credentials", [1])
