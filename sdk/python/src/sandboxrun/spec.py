"""Turns the arguments of `run` into a spec."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, Literal, TypedDict

from .backend import Json
from .encoding import encode, to_bytes
from .input_files import Content, add_files
from .labels import Labels
from .tools.tool import Tools, checked_tools

LIST_OPTIONS = ("command", "args", "packages", "outputs", "allow")


class Options(TypedDict, total=False):
    """What `run` takes beside the code. A limit that is left out is the policy's default."""

    runtime: str
    image: str
    labels: Labels
    command: Sequence[str]
    files: Mapping[str, Content]
    gitignore: bool
    args: Sequence[str]
    stdin: str | bytes
    env: Mapping[str, str]
    packages: Sequence[str]
    outputs: Sequence[str]
    workspace: str
    read_only: bool
    notebook: bool
    tools: Tools
    network: Literal["None", "Loopback", "Proxy"]
    allow: Sequence[str]
    result_schema: Mapping[str, Any]
    timeout: int
    cpu: str | float
    memory: str
    processes: int
    scratch_size: str
    output_size: str
    start_deadline: int
    ttl: int
    on_stdout: Callable[[str], object]
    on_stderr: Callable[[str], object]


def build(code: str | bytes | None, policy: str, options: Options, upload: Callable[[BinaryIO], str]) -> Json:
    """`upload` stores a file that does not fit in the spec, and gives its SHA-256."""
    given = _checked_options(options)
    if (code is None) != ("command" in given):
        raise TypeError("run() takes either code or command=")

    def pick(**option_by_field: str) -> Json:
        return {field: given[option] for field, option in option_by_field.items() if option in given}

    spec: Json = {"policyName": policy, "env": dict(given.get("env", {}))}
    # The backend chooses the runtime for an image.
    spec |= pick(runtime="runtime", image="image") or {"runtime": "python"}
    spec |= pick(command="command", args="args", packages="packages", outputs="outputs", notebook="notebook")
    spec |= pick(startDeadlineSeconds="start_deadline", ttlSecondsAfterFinished="ttl")
    spec["network"] = pick(mode="network", allow="allow")
    spec["limits"] = pick(timeoutSeconds="timeout", cpu="cpu", memory="memory", processes="processes")
    spec["limits"] |= pick(scratchSize="scratch_size", outputSize="output_size")
    if workspace := pick(name="workspace", readOnly="read_only"):
        spec["workspace"] = workspace
    if tools := checked_tools(given.get("tools", {})):
        spec["tools"] = [{"name": name, "parameters": tool.positional_names()} for name, tool in tools.items()]

    if code is not None:
        spec |= encode(to_bytes(code), "code", "codeBase64")
    if "stdin" in given:
        spec |= encode(to_bytes(given["stdin"]), "stdin", "stdinBase64")
    if "result_schema" in given:
        spec["resultSchema"] = json.dumps(given["result_schema"])

    add_files(spec, given.get("files", {}), given.get("gitignore", True), upload)
    return spec


def _checked_options(options: Options) -> Json:
    """Gives the options that are not None, with the types that a spec has for them."""
    given: Json = {name: value for name, value in options.items() if value is not None}
    if unknown := given.keys() - Options.__annotations__.keys():
        raise TypeError(f"run() has no option {min(unknown)!r}; it has {', '.join(Options.__annotations__)}")

    for name in given.keys() & LIST_OPTIONS:
        if isinstance(given[name], str):
            raise TypeError(f"{name} takes a list of strings, not one string")
        given[name] = list(given[name])
    if "cpu" in given:
        given["cpu"] = str(given["cpu"])
    return given
