"""Several servers on one database."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from pydantic import SecretStr

from harness.crashes import Writer, verify
from harness.processes import server_process
from likelens.service.background.maintenance import Maintenance
from likelens.store.postgres.store import PostgresStore
from tests.service.test_spaces import head_for
from tests.service.test_url_jobs import site  # noqa: F401
from tests.store.test_durability import items
from tests.support import clustered, error_of, eventually, ids, picture, run_json

QUERY = clustered(1, seed=9)[0][0]


def test_replicas_that_start_at_the_same_moment_all_find_their_tables(database):
    together = threading.Barrier(6)

    def start(_):
        together.wait()
        return PostgresStore(SecretStr(database))

    with ThreadPoolExecutor(6) as pool:
        stores = list(pool.map(start, range(6)))
    for remaining in range(6, 0, -1):
        assert stores[-1].tables.catalog.names() == []
        assert len(stores[0].live_replicas()) == remaining
        stores.pop().close()


def test_a_write_through_one_shows_at_once_in_the_other(replica):
    one, other = replica().client, replica().client
    one.create(index="hnsw")
    one.index(items(400))
    one.wait_until_idle()
    assert other.info().index_in_use == "hnsw"
    one.index({"id": "new", "vector": QUERY})
    assert ids(other.search(QUERY, 1)) == ["new"]
    other.update("new", label="changed")
    assert ids(one.search(QUERY, filter={"label": "changed"})) == ["new"]
    one.delete("new")
    assert "new" not in ids(other.search(QUERY))
    one.drop()
    one.index({"id": "smaller", "vector": [1, 0]})
    assert ids(other.search([1, 1])) == ["smaller"]


def test_a_switch_and_a_rollback_take_effect_on_both(replica):
    one, other = replica().client, replica().client
    one.index(items(50))
    before = other.search_query([{"id": "0/0"}])
    one.wait(one.add_space(head_for("vectors of 16", 16)))
    one.wait(one.switch("tuned-1"))
    other.index({"id": "late", "vector": QUERY, "space": "vectors"})  # with weights that only the database gave it
    replies = [client.search_query([{"id": "late"}]) for client in (one, other)]
    assert [reply.space for reply in replies] == ["tuned-1"] * 2
    assert replies[0].results == replies[1].results
    other.delete("late")
    other.rollback()
    after = one.search_query([{"id": "0/0"}])
    assert (after.space, after.results) == ("vectors", before.results)


def test_a_photo_that_was_deleted_through_one_is_gone_from_the_other(replica, tiny_clip):
    one, other = replica(model=tiny_clip), replica(model=tiny_clip)
    one.client.index({"label": f"{seed}", "image": picture(seed)} for seed in range(3))
    deleted, kept = (one.client.identify(picture(seed)).query_id for seed in (7, 8))
    feedback = one.client.feedback(label="0", query_id=deleted)
    assert other.client.query_image(feedback.id)

    other.client.delete_feedback(feedback.id)
    assert error_of(one.http.get(f"/queries/{feedback.id}/image")) == (404, "no_image")
    assert [query.query_id for query in one.client.review().queries] == [kept]
    assert not one.client.feedback(label="0", query_id=deleted).has_image

    other.client.delete_feedback(feedback.id)
    one.client.identify(picture(7))
    assert one.client.query_image(feedback.id)

    other.client.forget_queries()
    eventually(lambda: not one.service.feedback._recent_images._entries)  # without a request, too
    assert one.client.review().queries == []
    one.client.identify(picture(8))
    assert [query.query_id for query in one.client.review().queries] == [kept]


def test_killing_one_under_load_loses_no_acknowledged_write(replica, database, tmp_path):
    survivor, writers, stop = replica().client, [Writer("a"), Writer("b")], threading.Event()
    survivor.create(index="hnsw")

    def write_through_the_survivor():
        with survivor.using("other") as client:
            written = []
            while not stop.is_set():
                written += client.index(items(5, seed=len(written))).ids
            assert [item.id for item in client.items()] == written

    with server_process(tmp_path / "doomed", "--database-url", database) as doomed, ThreadPoolExecutor(3) as pool:
        loads = [pool.submit(writer.write_until_killed, doomed.client) for writer in writers]
        steady = pool.submit(write_through_the_survivor)
        try:
            eventually(lambda: all(each.acknowledged["upserts"] > 400 for each in writers))
        finally:
            doomed.kill()
            codes = [load.exception().code for load in loads]
            stop.set()
        steady.result()
    assert codes == ["unreachable"] * 2
    eventually(lambda: not any(job.active for job in survivor.jobs()))
    verify(survivor, writers)


def test_a_job_stays_with_its_replica_until_that_dies(replica, database, tmp_path, tiny_clip, site):  # noqa: F811
    settings = {"model": tiny_clip, "precision": "float", "allow_private_urls": True}
    with server_process(tmp_path / "doomed", "--database-url", database, **settings) as doomed:
        job = doomed.client.index_on_server(urls=site.urls[:210])
        eventually(lambda: doomed.client.job(job.id).done >= 128)
        others = [replica(**settings) for _ in range(2)]
        assert not any(other.service.jobs.is_here(job.id) for other in others)
        assert others[0].client.job(job.id).state == "running"
        doomed.kill()
    site.opened.set()
    assert others[0].client.wait(job).done == others[0].client.info().count == 210
    assert site.requests.count("5") == 1
    assert sorted(other.embedded for other in others) == [0, 210 - 128]


@pytest.mark.parametrize("reports_progress", [True, False])
def test_a_replica_that_lost_its_job_records_nothing_more(replica, database, reports_progress):
    service, started, lost = replica().service, threading.Event(), threading.Event()

    def work(run):
        started.set()
        lost.wait(60)
        if reports_progress:
            run.checkpoint(1, 2)
        return {"by": "the old owner"}

    service.jobs.register("index", work)
    job = service.jobs.start("index", "default", {})
    with closing(PostgresStore(SecretStr(database))) as heir:
        started.wait(60)
        takeovers = [heir.tables.jobs.hand_over(job.id, service.store.replica, heir.replica) for _ in range(2)]
        lost.set()
        eventually(lambda: not service.jobs.is_here(job.id))
        assert takeovers == [True, False]
        assert heir.tables.jobs.active() == [(job, heir.replica)]


def test_a_newcomer_leaves_chores_and_scratch_collections_alone(replica, database, monkeypatch):
    release, work = threading.Event(), Maintenance.work_on_index
    monkeypatch.setattr(Maintenance, "work_on_index", lambda *arguments: release.wait(60) and work(*arguments))
    one = replica().client
    one.create(index="ivf")
    with one.using("scratch") as scratch:
        scratch.create(scratch_of="default")
        try:
            one.index(items(300))
            other = replica().client
            other.index(items(10, seed=1))
            [job] = run_json("jobs", "--database-url", database)["jobs"]
            assert (job["kind"], job["state"]) == ("build_index", "running")
        finally:
            release.set()
        other.wait(other.job(job["id"]))
        assert other.info().index_in_use == "ivf"
        assert scratch.info().count == 0


def test_a_lone_replica_drops_scratch_collections_that_were_abandoned(live_server, database, tmp_path):
    with live_server(tmp_path, database_url=database, model="none") as live, live.client.using("scratch") as scratch:
        live.client.create()
        scratch.create(scratch_of="default")
    with live_server(tmp_path, database_url=database) as live:
        assert error_of(live.http.get("/collections/scratch")) == (404, "collection_not_found")


def test_an_outage_gives_503_and_then_requests_and_jobs_go_on(replica, postgres, site, tiny_clip, caplog):  # noqa: F811
    caplog.set_level("DEBUG")
    both = [replica(model=tiny_clip, allow_private_urls=True) for _ in range(2)]
    job = both[0].client.index_on_server(urls=site.urls[:210])
    eventually(lambda: both[1].client.job(job.id).done >= 128)
    postgres.crash()
    try:
        site.opened.set()
        for live in both:
            for reply in (live.http.get("/health"), live.http.get("/items"), live.http.delete("/items/a")):
                assert error_of(reply) == (503, "database_away")
                assert postgres.password not in reply.text
    finally:
        postgres.start()
    for live in both:
        assert live.http.get("/health").status_code == 200
    assert both[1].client.wait(job).done == both[0].client.info().count == 210
    assert postgres.password not in caplog.text
