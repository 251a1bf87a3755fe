from typing import Annotated

from fastapi import Body, Query

from likelens.limits import MAX_BATCH
from likelens.schemas.fields import Name
from likelens.schemas.jobs import FinetuneRequest, IndexJobRequest, Job, JobList
from likelens.server.calls import CollectionCall, ServerCall
from likelens.server.routing import LISTS, Role, Router

router = Router(tags=["jobs"])


@router.on("GET", "/jobs", Role.READER, "quick")
async def list_jobs(call: ServerCall) -> JobList:
    """The jobs of all collections, newest first."""
    return JobList(jobs=await call.run(call.service.jobs.all))


@router.on("POST", "/jobs/index", Role.WRITER, "quick", LISTS, status_code=202)
async def start_index_job(call: CollectionCall, body: IndexJobRequest) -> Job:
    """Index a folder or a manifest on the server, or a list of URLs. The job resumes after a restart."""
    return await call.run(call.service.index_jobs.start, call.collection, body, call.readable_paths)


@router.on("POST", "/jobs/finetune", Role.WRITER, "quick", status_code=202)
async def start_finetune(call: CollectionCall, body: Annotated[FinetuneRequest | None, Body()] = None) -> Job:
    """Train a new space from the collection's labels. The job's result has the space's name and the report."""
    body = body or FinetuneRequest()
    call.caller.grant.check_collections(body.queries, body.gallery, body.traffic)
    return await call.run(call.service.finetuning.start, call.collection, body)


@router.on("GET", "/jobs/{id}", Role.READER, "quick")
async def get_job(
    call: ServerCall,
    id: Name,
    offset: Annotated[int, Query(ge=0, lt=2**62, description="Failed items to skip.")] = 0,
    limit: Annotated[int, Query(ge=0, le=MAX_BATCH, description="Failed items to list.")] = 1000,
) -> Job:
    return await call.run(call.service.jobs.describe, id, offset, limit)


@router.on("DELETE", "/jobs/{id}", Role.WRITER, "quick")
async def cancel_job(call: ServerCall, id: Name) -> Job:
    """Cancel a job. What it has stored so far stays."""
    return await call.run(call.service.jobs.cancel, id)
