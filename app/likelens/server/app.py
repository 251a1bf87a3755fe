"""The application: routes behind one gate."""

from typing import Any

from anyio import CapacityLimiter
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from likelens.schemas.fields import ErrorReply
from likelens.schemas.identify import FeedbackRequest, IdentifyRequest
from likelens.schemas.items import IndexRequest
from likelens.schemas.openai import EmbeddingsRequest
from likelens.schemas.prepared import PreparedRequest
from likelens.schemas.search import BatchSearch, EmbedRequest
from likelens.server.access import Access
from likelens.server.failures import handle_error
from likelens.server.gate import Gate
from likelens.server.origins import NamedOrigins
from likelens.server.proxies import BehindProxy
from likelens.server.routes import (
    collections,
    duplicates,
    identify,
    items,
    jobs,
    keys,
    openai,
    operations,
    page,
    previews,
    quality,
    search,
    sources,
    spaces,
    vectors,
)
from likelens.server.routing import Rules
from likelens.service.service import Service

THREADS = {"quick": 32, "bulk": 6, "health": 2}
GROUPS = (
    search,
    identify,
    items,
    vectors,
    sources,
    collections,
    spaces,
    jobs,
    quality,
    duplicates,
    previews,
    openai,
    keys,
    operations,
    page,
)


def create_app(service: Service, owner_key: str) -> FastAPI:
    settings = service.settings
    app = FastAPIOffline(
        title="likelens",
        summary="Search a catalogue of images by picture or phrase.",
        version=operations.VERSION,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        responses={status: {"model": ErrorReply, "description": "An error"} for status in ("4XX", "5XX")},
        generate_unique_id_function=lambda route: route.name,
        telemetry={
            "tracing": False,
            "metrics": False,
            "logs": False,
            "operation_spans": False,
            "auto_configure": False,
        },
        exception_handlers={RequestValidationError: handle_error, HTTPException: handle_error},  # the gate has the rest
        strict_content_type=False,  # the gate is what keeps other sites out
    )
    app.state.service = service
    app.state.threads = {queue: CapacityLimiter(count) for queue, count in THREADS.items()}
    docs_routes = len(app.routes)
    for group in GROUPS:
        app.include_router(group.router)
    access, rules = Access(settings, owner_key, service.keys), Rules(app.routes[docs_routes:])
    app.add_middleware(Gate, settings=settings, access=access, rules=rules, monitor=service.monitor)
    app.add_middleware(BehindProxy, root_path=settings.root_path, rules=rules)
    if settings.allowed_origins:
        app.add_middleware(NamedOrigins, origins=settings.allowed_origins)
    _complete_schema(app)
    return app


def _complete_schema(app: FastAPI) -> None:
    """Add what FastAPI cannot see: the bodies that routes read themselves, and the key that the gate checks."""
    generate = app.openapi

    def complete() -> dict[str, Any]:
        schema = generate()
        models = (IndexRequest, PreparedRequest, EmbedRequest, BatchSearch, IdentifyRequest, FeedbackRequest)
        bodies = [(model, "validation") for model in (*models, EmbeddingsRequest)]
        _, definitions = models_json_schema(bodies, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
        schema["components"]["schemas"] |= definitions["$defs"]
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{}, {"key": []}]
        return schema

    app.openapi = complete  # type: ignore[method-assign]
