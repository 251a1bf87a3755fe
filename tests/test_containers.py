"""What can be known of the image and the Compose file without a Docker engine."""

import re
import subprocess
import sys

import yaml

from harness.processes import ROOT, environment
from likelens.errors import Unavailable
from likelens.settings import Settings

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
COMPOSE = (ROOT / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(COMPOSE)["services"]


def instructions(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)


def test_the_builder_gets_exactly_the_files_that_are_copied():
    copies = [line.split()[:-1] for line in instructions("COPY") if "--from" not in line]
    copied = {word for words in copies for word in words if not word.startswith("--")}
    patterns = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in patterns
    assert copied == {line[1:] for line in patterns if line.startswith("!")}
    assert all((ROOT / name).exists() for name in copied)


def test_the_image_is_not_root_and_writes_to_its_volumes():
    settings = dict(pair.split("=") for line in instructions("ENV") for pair in line.split())
    assert instructions("USER") == ["10001:10001"]
    assert yaml.safe_load(*instructions("VOLUME")) == [settings["LIKELENS_MODELS"], settings["LIKELENS_DATA"]]
    assert settings["HF_HOME"].startswith(settings["LIKELENS_MODELS"] + "/")


def test_compose_starts_one_service_and_requires_only_its_key():
    assert [name for name, service in SERVICES.items() if "profiles" not in service] == ["likelens"]
    assert re.findall(r"\$\{(\w+):\?", COMPOSE) == ["LIKELENS_API_KEY"]
    assert re.findall(r"\$\{\w+\}", COMPOSE) == []


def test_compose_has_no_default_secret_and_publishes_on_loopback():
    variables = [pair for service in SERVICES.values() for pair in service.get("environment", {}).items()]
    secrets = [value for name, value in variables if name.endswith(("KEY", "PASSWORD"))]
    assert len(secrets) == 11
    assert all(value is None or re.fullmatch(r"\$\{\w+:(-|\?.*)\}", value) for value in secrets)
    ports = {name: port for name, service in SERVICES.items() for port in service.get("ports", [])}
    assert ports.keys() == {"likelens", "proxy"}
    assert all(port.startswith("${PUBLISH_ADDRESS:-127.0.0.1}:") for port in ports.values())


def test_the_health_check_follows_the_server_and_needs_no_key(live_server, tmp_path, monkeypatch):
    def check():
        command, env = [sys.executable, ROOT / "deploy/healthcheck.py"], environment(port=live.url.rpartition(":")[2])
        return subprocess.run(command, env=env, capture_output=True, text=True)

    def fail():
        raise Unavailable("store_down", "The store is down.")

    with live_server(tmp_path / "data", api_key="hush") as live:
        assert check().returncode == 0
        monkeypatch.setattr(live.service, "check_health", fail)
        unhealthy = check()
        assert (unhealthy.returncode, "store_down" in unhealthy.stdout) == (1, True)
    assert check().returncode == 1


def test_compose_passes_on_every_setting_that_the_image_does_not_fix():
    fixed = {"data", "models", "host", "port", "url", "database_url"}
    wanted = {f"LIKELENS_{name.upper()}" for name in Settings.model_fields.keys() - fixed}
    for service in ("likelens", "finetune", "replica"):
        assert wanted | {"HF_TOKEN"} <= SERVICES[service]["environment"].keys()
