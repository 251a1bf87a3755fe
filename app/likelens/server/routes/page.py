"""The web page. It needs no key itself, and asks for one when the other routes do."""

from pathlib import Path

from fastapi.responses import FileResponse

from likelens.errors import NotFound
from likelens.server.routing import Role, Router

router = Router(include_in_schema=False)

STATIC = Path(__file__).parent.parent / "static"
# Not `mimetypes`: on Windows it reads the registry, where .js can be text/plain, and browsers then refuse modules.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
FILES = {path.relative_to(STATIC).as_posix(): path for path in STATIC.rglob("*") if path.suffix in MEDIA_TYPES}
POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' blob:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # the browser refuses innerHTML outright
)
HEADERS = {"Content-Security-Policy": "; ".join(POLICY), "Cache-Control": "no-cache"}


@router.on("GET", "/", Role.NOBODY, "quick")
async def page() -> FileResponse:
    return await static_file("index.html")


@router.on("GET", "/static/{name:path}", Role.NOBODY, "quick")
async def static_file(name: str) -> FileResponse:
    if name not in FILES:
        raise NotFound("not_found", "The web page has no such file.")
    return FileResponse(FILES[name], media_type=MEDIA_TYPES[FILES[name].suffix], headers=HEADERS)
