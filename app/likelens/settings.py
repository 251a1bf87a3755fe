"""Every setting. Each is also an environment variable: LIKELENS_ and its name."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from likelens.schemas.fields import CollectionName


def _split(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _origin(written: str) -> str:
    """As a browser sends it: in lower case and ASCII, and without a final slash or the scheme's own port."""
    found = re.fullmatch(r"([a-z][a-z0-9+.-]*)://([\w.-]+|\[[0-9a-f:]+\])(:\d+)?/?", written.lower())
    if not found:
        raise ValueError("an origin is a scheme and a host, such as https://shop.example.com, with no path and no *")
    scheme, host, port = found.groups("")
    port = "" if (scheme, port) in (("http", ":80"), ("https", ":443")) else port
    return f"{scheme}://{host.encode('idna').decode()}{port}"


def _root_path(written: str) -> str:
    if not re.fullmatch(r"/?([\w~-][\w.~-]*(/|$))*", written, re.ASCII):
        raise ValueError("give only the path under which the proxy shows the server, such as /likelens")
    return f"/{written.strip('/')}".rstrip("/")


CommaSeparated = BeforeValidator(_split)
Origin = Annotated[str, AfterValidator(lambda written: written if written == "*" else _origin(written))]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LIKELENS_", env_ignore_empty=True, hide_input_in_errors=True)

    data: Path = user_data_path("likelens") / "index_data"
    models: Path = user_data_path("likelens") / "models"
    database_url: SecretStr | None = None
    url: str | None = None
    collection: CollectionName = "default"
    encoding: str | None = None

    model: str = "siglip2"
    runtime: Literal["auto", "openvino", "torch"] = "auto"
    precision: Literal["auto", "float"] = "auto"
    recall_target: float = Field(default=0.98, ge=0.5, le=1)

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    api_key: SecretStr | None = None
    read_only_key: SecretStr | None = None
    allowed_hosts: Annotated[list[str], NoDecode, CommaSeparated] = []
    allowed_origins: Annotated[list[Origin], NoDecode, CommaSeparated] = []
    root_path: Annotated[str, AfterValidator(_root_path)] = ""
    allowed_paths: Annotated[list[Path], NoDecode, CommaSeparated] = []
    allow_private_urls: bool = False
    user_agent: str = Field(default="likelens", pattern=r"^[!-~]([ -~]*[!-~])?$")
    max_megapixels: int | None = Field(default=None, ge=1)
    max_body_mb: int = Field(default=512, ge=1)
    max_waiting: int = Field(default=256, ge=1)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
