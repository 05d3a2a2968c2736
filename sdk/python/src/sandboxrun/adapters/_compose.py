"""Reads a compose file that has one service and an image, and names the cause for any other."""

import functools
import logging
import os
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar

import yaml
from dotenv import dotenv_values

from ._interpolation import interpolate

logger = logging.getLogger(__name__)

# Limit: The size of a compose file.
MAX_BYTES = 1 << 20
# This key at the top of the file holds further settings, such as the policy.
EXTENSION = "x-sandboxrun"

BUILD_IT = "sandboxrun builds no image; build and push it, and give only its name, as the `image`"
NO_ROOT = "code never runs as root or with privileges, so a task that needs them cannot run"
NO_PROCESS = "no process outlives its command, so a task that needs a server cannot run"
NO_NETWORK = "a sandbox is on no network, and nothing can connect to it"
NO_MOUNT = (
    f"nothing of the host is mounted; use the sample's `files`, and `folders` under {EXTENSION} for what must last"
)
NO_DEVICE = "a sandbox has no GPU or other device"
ONE_FILE = "only this file is read, so write the service out in it"

REFUSED_KEYS = {
    "build": BUILD_IT,
    **dict.fromkeys(["privileged", "cap_add", "security_opt", "sysctls"], NO_ROOT),
    **dict.fromkeys(["ports", "expose", "healthcheck", "depends_on", "links"], NO_PROCESS),
    **dict.fromkeys(["networks", "extra_hosts", "dns"], NO_NETWORK),
    **dict.fromkeys(["volumes", "volumes_from", "tmpfs", "secrets", "configs"], NO_MOUNT),
    **dict.fromkeys(["devices", "gpus", "deploy.resources.reservations.devices"], NO_DEVICE),
    "extends": ONE_FILE,
    "env_file": "only this file is read, so put the variables in `environment`",
}
# Each limit's keys are its short and its long form.
LIMIT_KEYS = {
    "memory": ("mem_limit", "deploy.resources.limits.memory"),
    "cpu": ("cpus", "deploy.resources.limits.cpus"),
    "processes": ("pids_limit", "deploy.resources.limits.pids"),
}
READ_KEYS = {"image", "working_dir", "environment", "command", "entrypoint", "user", "network_mode", "runtime"}
READ_KEYS |= {key for keys in LIMIT_KEYS.values() for key in keys}
# These say how Docker manages the container, or ask for what every sandbox has.
IGNORED_KEYS = {
    *("init", "restart", "stop_grace_period", "stop_signal", "tty", "stdin_open", "logging", "labels"),
    *("container_name", "hostname", "platform", "pull_policy", "cap_drop", "read_only"),
    *("shm_size", "mem_reservation", "memswap_limit"),
    *("deploy.resources.reservations.memory", "deploy.resources.reservations.cpus"),
}
NESTED_KEYS = ("deploy", "deploy.resources", "deploy.resources.limits", "deploy.resources.reservations")

# Such a command only keeps a container alive.
PROGRAMS = r"((/usr)?/bin/)?"
WAIT = rf"(exec )?{PROGRAMS}(tail -[fF] /dev/null|sleep (inf|infinity|\d+[smhd]?))"
IDLE_COMMAND = re.compile(rf"|{WAIT}|{PROGRAMS}(ba)?sh( -l?c ['\"]?{WAIT}['\"]?)?")
SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", re.IGNORECASE)
NOTHING: tuple[object, ...] = (None, False, "false", "", [], {})


class Loader(yaml.SafeLoader):  # type: ignore[misc]
    """PyYAML would read `no`, `010` and `1.10` as YAML 1.1 does, so this leaves every value but null as text."""

    yaml_implicit_resolvers: ClassVar[dict[str, list[tuple[str, re.Pattern[str]]]]] = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def read_file(path: Path, metadata: Mapping[str, object]) -> dict[str, Any]:
    """Gives the fields of a `Config`. The file may use the sample's metadata, as it may in Inspect's Docker sandbox."""
    variables = {
        name: value
        for name, value in dotenv_values(path.parent / ".env", encoding="utf-8-sig").items()
        if value is not None
    }
    variables |= os.environ
    variables |= {f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}": str(value) for key, value in metadata.items()}

    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"a compose file may have at most {MAX_BYTES} bytes")
    try:
        with path.open("rb") as file:
            document = yaml.load(file, Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"it is not valid YAML: {error}") from error
    return read(document, variables)


def read(document: object, variables: Mapping[str, str]) -> dict[str, Any]:
    name, service = _only_service(document)
    _check_keys(service)

    def text(key: str) -> str:
        return _text(key, service.get(key, ""), variables)

    if not IDLE_COMMAND.fullmatch(command := _command(service, variables)):
        raise ValueError(f"its `command` or `entrypoint` starts {command[:200]!r}, but {NO_PROCESS}")
    if text("user").partition(":")[0] not in ("", "sandbox", "65532"):
        raise ValueError(f"its `user` is {text('user')!r}, but code runs only as the user sandbox, and never as root")
    if text("network_mode") not in ("", "none", "bridge"):
        raise ValueError(f"its `network_mode` is {text('network_mode')!r}, but {NO_NETWORK}; make it `none`")
    if text("runtime") not in ("", "runc"):
        raise ValueError(f"its `runtime` is {text('runtime')!r}, but the policy chooses that; name it in {EXTENSION}")
    if not text("image"):
        raise ValueError(f"its service {name!r} has no `image`")

    settings: dict[str, Any] = {"image": text("image"), "working_dir": text("working_dir") or None}
    settings["env"] = _environment(service.get("environment", {}), variables)
    for limit, (short, long) in LIMIT_KEYS.items():
        # Docker reads 0 and -1 as no limit, which here means the policy's default.
        if (value := text(long) or text(short)) not in ("", "0", "-1"):
            settings[limit] = _bytes(value) if limit == "memory" else value
    settings |= _extension(document, variables)

    if text("network_mode") != "none" and "network" not in settings:
        _warn_of_no_network()
    return settings


def _only_service(document: Any) -> tuple[str, dict[str, Any]]:
    services = document.get("services") if isinstance(document, dict) else None
    if not isinstance(services, dict) or not services:
        raise ValueError("it has no `services`, so it is no compose file")
    if document.get("include"):
        raise ValueError(f"it has `include`, but {ONE_FILE}")
    if len(services) > 1:
        names = ", ".join(map(repr, list(services)[:10]))
        raise ValueError(f"it has {len(services)} services ({names}), but a sandbox is one, and {NO_PROCESS}")

    ((name, service),) = services.items()
    return name, _flattened(_mapping(name, service or {}))


def _flattened(mapping: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Joins the keys under `deploy` with dots. It leaves out other tools' extensions, and keys that ask for nothing."""
    flat: dict[str, Any] = {}
    for key, value in mapping.items():
        path = f"{prefix}{key}"
        if value in NOTHING or (str(key).startswith("x-") and key != EXTENSION):
            continue
        flat |= _flattened(_mapping(path, value), f"{path}.") if path in NESTED_KEYS else {path: value}
    return flat


def _check_keys(service: Mapping[str, Any]) -> None:
    if EXTENSION in service:
        raise ValueError(f"its service has {EXTENSION}; move that to the top of the file, beside `services`")
    for key, cause in REFUSED_KEYS.items():
        if key in service:
            raise ValueError(f"its service has `{key}`, but {cause}")
    if unknown := service.keys() - READ_KEYS - IGNORED_KEYS:
        raise ValueError(f"its service has {min(unknown)!r}, which has no counterpart in a sandbox; remove it")


def _command(service: Mapping[str, Any], variables: Mapping[str, str]) -> str:
    words = []
    for key in ("entrypoint", "command"):
        given = service.get(key, [])
        for item in given if isinstance(given, list) else [given]:
            words += _text(key, item, variables).split()
    return " ".join(words)


@functools.cache
def _warn_of_no_network() -> None:
    logger.warning("Docker would give this task a network, since its network_mode is not none. The sandbox has none.")


def _environment(given: object, variables: Mapping[str, str]) -> dict[str, str]:
    """A name without a value takes the value that it has on this machine, if it has one."""
    entries: dict[str, str | None] = {}
    if isinstance(given, list):
        for entry in given:
            name, has_value, value = _text("environment", entry, variables).partition("=")
            entries[name] = value if has_value else variables.get(name)
    else:
        for name, item in _mapping("environment", given).items():
            entries[name] = variables.get(name) if item is None else _text("environment", item, variables)
    return {name: value for name, value in entries.items() if value is not None}


def _extension(document: Any, variables: Mapping[str, str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in _mapping(EXTENSION, document.get(EXTENSION) or {}).items():
        if isinstance(value, list):
            settings[key] = [_text(key, item, variables) for item in value]
        elif isinstance(value, dict):
            settings[key] = {name: _text(key, item, variables) for name, item in value.items()}
        else:
            settings[key] = _text(key, value, variables)
    return settings


def _bytes(size: str) -> str:
    """Docker's units are powers of 1024, and its `m` would mean thousandths to Kubernetes."""
    match = SIZE.fullmatch(size)
    if not match:
        raise ValueError(f"its memory limit {size!r} is no size; write it as 512m or 2g")
    power = " kmgt".index((match[2] or " ").lower())
    count = int(Decimal(match[1]) * 1024**power)
    return str(count) if count % (1 << 20) else f"{count >> 20}Mi"


def _text(key: str, value: object, variables: Mapping[str, str]) -> str:
    if not isinstance(value, (str, int, float)):
        raise ValueError(f"its {key!r} must have text where it has a list, a mapping or nothing")
    try:
        return interpolate(str(value), variables)
    except ValueError as error:
        raise ValueError(f"its {key!r} cannot be read, since {error}") from error


def _mapping(key: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"its {key!r} must be a mapping")
    return value
