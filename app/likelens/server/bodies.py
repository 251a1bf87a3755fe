"""Bodies that come in more than one form, which FastAPI cannot declare: how to read them, and how to describe them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, Self

from fastapi import Request
from pydantic import AfterValidator, BaseModel, FailFast, Field, TypeAdapter, ValidationError
from starlette.datastructures import FormData, Headers, UploadFile

from likelens.errors import InvalidInput, TooLarge
from likelens.limits import MAX_BATCH, MAX_IMAGE_BYTES
from likelens.schemas.fields import CollectionName, Document
from likelens.schemas.items import IndexRequest, ItemFields
from likelens.schemas.search import CROP_HELP, crop_edges
from likelens.server.calls import Call
from likelens.server.json_size import JsonMeter
from likelens.server.routing import QUERIES
from likelens.service.embedding.inputs import Incoming

CHUNK_BYTES = 2**16
BINARY = {"type": "string", "format": "binary"}
FILES = {"type": "array", "items": BINARY}
FILTER = TypeAdapter(Document)
ITEM_LIST: TypeAdapter[list[ItemFields]] = TypeAdapter(Annotated[list[ItemFields], FailFast()])


def described(json: type[BaseModel] | None = None, raw: bool = False, **form: Any) -> dict[str, Any]:
    """Describe a body for `openapi_extra`. The first form field is the required one."""
    content: dict[str, Any] = {}
    if form:
        content["multipart/form-data"] = {"schema": {"type": "object", "properties": form, "required": [*form][:1]}}
    if json:
        content["application/json"] = {"schema": {"$ref": f"#/components/schemas/{json.__name__}"}}
    if raw:
        content["application/octet-stream"] = {"schema": BINARY}
    return {"requestBody": {"required": True, "content": content}}


ITEMS_BODY = described(
    IndexRequest,
    files=FILES,
    items={
        "type": "string",
        "description": "A JSON list of {id, label, metadata}, one for each file.",
        "examples": ['[{"id": "sku-1"}]'],
    },
)


def filter_in(text: str | None) -> dict[str, Any] | None:
    """A filter that came in the query string."""
    try:
        return FILTER.validate_json(text) if text else None
    except ValidationError as error:
        raise InvalidInput(
            "invalid_filter", f"The filter must be a JSON object: {error.errors()[0]['msg']}."
        ) from error


class InUrl(BaseModel):
    """The options that a query string has as text."""

    collection: CollectionName = "default"
    filter: str | None = Field(default=None, description="Conditions on id, label and metadata, as JSON.")
    crop: Annotated[str, AfterValidator(crop_edges)] | None = Field(default=None, description=CROP_HELP)

    def parsed(self) -> Self:
        return self.model_copy(update={"filter": filter_in(self.filter)})


def is_multipart(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/form-data")


def is_json(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith("application/json")


async def read_json[Model: BaseModel](call: Call, model: type[Model]) -> Model:
    return await call.run(model.model_validate_json, await call.request.body())


@asynccontextmanager
async def uploads(request: Request, name: str = "files") -> AsyncIterator[tuple[list[Incoming], FormData]]:
    async with request.form(max_files=MAX_BATCH + 1, max_fields=16, max_part_size=64 * 2**20) as form:
        if misplaced := form.keys() & (request.scope["rule"].parameters or {}).keys():
            raise InvalidInput("invalid_request", f"Send {min(misplaced)!r} in the query string, not as a form field.")
        files = [file for file in form.getlist(name) if isinstance(file, UploadFile)]
        if not files or len(files) != len(form.getlist(name)):
            raise InvalidInput("no_file", f"Send each image as a multipart file in the field `{name}`.")
        if len(files) > MAX_BATCH:
            raise TooLarge("too_many_files", f"A request may have at most {MAX_BATCH} files.")
        yield [Incoming(ItemFields(), partial(_read, file), _name(file)) for file in files], form


@asynccontextmanager
async def incoming_items(call: Call) -> AsyncIterator[list[Incoming]]:
    """The body of /index."""
    if not is_multipart(call.request.headers):
        yield [Incoming(item) for item in (await read_json(call, IndexRequest)).items]
        return
    async with uploads(call.request) as (files, form):
        if given := form.get("items"):
            fields = await call.run(_item_list, given.encode() if isinstance(given, str) else await given.read())
            if len(fields) != len(files):
                raise InvalidInput(
                    "items_mismatch", f"There are {len(files)} files, but {len(fields)} entries in `items`."
                )
            files = [Incoming(each, file.read, file.filename) for each, file in zip(fields, files, strict=True)]
        yield files


async def one_image(call: Call) -> bytes:
    """A multipart `file`, or the raw body."""
    if not is_multipart(call.request.headers):
        return await call.request.body()
    async with uploads(call.request, "file") as (files, _):
        if len(files) > 1:
            raise InvalidInput("too_many_files", "Send one image in the field `file`.")
        assert files[0].read
        return files[0].read()


def metered(text: bytes) -> bytes:
    """For JSON that lies inside another kind of body, where the gate cannot measure it."""
    meter = JsonMeter(QUERIES.most_values or 0)
    for start in range(0, len(text), CHUNK_BYTES):
        meter.add(text[start : start + CHUNK_BYTES])
    return text


def _item_list(text: bytes) -> list[ItemFields]:
    return ITEM_LIST.validate_json(metered(text))


def _read(file: UploadFile) -> bytes:
    file.file.seek(0)
    return file.file.read(MAX_IMAGE_BYTES + 1)  # enough for the decoder to see that it is too large


def _name(file: UploadFile) -> str | None:
    name = (file.filename or "").replace("\0", "")[:1024]
    return None if name in ("", "-") else name
