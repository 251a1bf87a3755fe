"""The record of long work, which outlives a restart."""

import json
import secrets
import time
from collections.abc import Sequence
from typing import Any

from likelens.errors import NotFound
from likelens.schemas.fields import ErrorDetail
from likelens.schemas.items import Failure
from likelens.schemas.jobs import Job, JobKind
from likelens.store.tables.sql import Sql, Table, to_json

COLUMNS = ("id", "kind", "collection", "state", "done", "total", "created", "result", "error")
SELECT = f"SELECT {', '.join(COLUMNS)} FROM jobs"
ACTIVE = "state IN ('queued', 'running')"
OWNED = f"id = ? AND owner = ? AND {ACTIVE}"
END = "UPDATE jobs SET state = ?, request = '{}'"  # the request is forgotten, as URLs in it may hold credentials
KEPT_OF_EACH_KIND = 100


class Jobs(Table):
    """A job has one owner: the replica that runs it. Only the owner can record its progress or its outcome."""

    def add(self, kind: JobKind, collection: str, request: dict[str, Any], owner: int) -> Job:
        with self._database.write() as sql:
            return _add(sql, kind, collection, request, owner)

    def add_unless_elsewhere(self, kind: JobKind, collection: str, owner: int) -> Job | None:
        """None if another replica has such a job."""
        with self._database.write() as sql:
            others = f"SELECT 1 FROM jobs WHERE kind = ? AND collection = ? AND owner <> ? AND {ACTIVE}"
            return None if sql(others, kind, collection, owner) else _add(sql, kind, collection, {}, owner)

    def get(self, job_id: str) -> Job:
        for row in self._read(f"{SELECT} WHERE id = ?", job_id):
            return _job(row)
        raise NotFound("job_not_found", f"There is no job {job_id!r}.")

    def request(self, job_id: str) -> Any:
        return json.loads(self._read("SELECT request FROM jobs WHERE id = ?", job_id)[0][0])

    def all(self) -> list[Job]:
        """Newest first, without results, which can be large."""
        return [_job(row) for row in self._read(f"{SELECT.replace('result', 'NULL')} ORDER BY created DESC")]

    def active(self) -> list[tuple[Job, int]]:
        """Each with its owner, oldest first."""
        rows = self._read(f"SELECT {', '.join(COLUMNS)}, owner FROM jobs WHERE {ACTIVE} ORDER BY created")
        return [(_job(row[:-1]), row[-1]) for row in rows]

    def owned(self, job_id: str, owner: int) -> Job | None:
        """None once the job has ended or has another owner."""
        return next(map(_job, self._read(f"{SELECT} WHERE {OWNED}", job_id, owner)), None)

    def hand_over(self, job_id: str, old_owner: int, owner: int) -> bool:
        """False if the job has ended, or another replica was quicker."""
        return bool(self._write(f"UPDATE jobs SET owner = ? WHERE {OWNED} RETURNING id", owner, job_id, old_owner))

    def advance(
        self, job_id: str, owner: int, done: int, total: int, result: Any = None, failures: Sequence[Failure] = ()
    ) -> bool:
        """Record progress. False means that the job was cancelled or has another owner."""
        with self._database.write() as sql:
            update = "UPDATE jobs SET state = 'running', done = ?, total = ?, result = coalesce(?, result)"
            if not sql(f"{update} WHERE {OWNED} RETURNING id", done, total, _text(result), job_id, owner):
                return False
            sql.many(
                "INSERT INTO job_failures (job, position, id, code, message) VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT DO NOTHING",
                ((job_id, each.position, each.id, each.error.code, each.error.message) for each in failures),
            )
            return True

    def finish(self, job_id: str, owner: int, result: Any, error: ErrorDetail | None) -> None:
        if error:
            self._write(f"{END}, error = ? WHERE {OWNED}", "failed", error.model_dump_json(), job_id, owner)
        else:
            update = f"{END}, result = coalesce(?, result), done = total WHERE {OWNED}"
            self._write(update, "done", _text(result), job_id, owner)

    def cancel(self, job_id: str) -> None:
        self._write(f"{END} WHERE id = ? AND {ACTIVE}", "cancelled", job_id)

    def failures(self, job_id: str, offset: int, limit: int) -> list[Failure]:
        select = "SELECT position, id, code, message FROM job_failures WHERE job = ? ORDER BY position LIMIT ? OFFSET ?"
        return [
            Failure(position=position, id=item_id, error=ErrorDetail(code=code, message=message))
            for position, item_id, code, message in self._read(select, job_id, limit, offset)
        ]


def _add(sql: Sql, kind: JobKind, collection: str, request: dict[str, Any], owner: int) -> Job:
    job_id = secrets.token_hex(6)
    insert = "INSERT INTO jobs (id, kind, collection, request, created, owner) VALUES (?, ?, ?, ?, ?, ?)"
    sql(insert, job_id, kind, collection, to_json(request), time.time(), owner)
    recent = "SELECT id FROM jobs WHERE kind = ? ORDER BY created DESC LIMIT ?"
    sql(f"DELETE FROM jobs WHERE kind = ? AND NOT {ACTIVE} AND id NOT IN ({recent})", kind, kind, KEPT_OF_EACH_KIND)
    return _job(sql(f"{SELECT} WHERE id = ?", job_id)[0])


def _text(result: Any) -> str | None:
    return None if result is None else to_json(result)


def _job(row: Sequence[Any]) -> Job:
    *plain, result, error = row
    values = [*plain, result and json.loads(result), error and json.loads(error)]
    return Job.model_validate(dict(zip(COLUMNS, values, strict=True)))
