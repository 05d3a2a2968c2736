"""How the Inspect adapter reads a compose file. These tests start no pod."""

import contextlib
import random

import pytest
from inspect_ai.util import ComposeConfig, SandboxEnvironmentSpec
from sandboxrun.adapters._interpolation import interpolate
from sandboxrun.adapters._task import label_value
from sandboxrun.adapters.inspect_ai import Config, read_config
from sandboxrun.labels import VALUE

FULL = """\
x-shared: &shared
  init: true
  network_mode: none
x-sandboxrun:
  policy: gvisor
  folders: [/opt/env]
services:
  default:
    <<: *shared
    image: registry.example.com/evals/${SAMPLE_METADATA_TASK_NAME}:${TAG:-1}
    command: ["sh", "-c", "sleep infinity"]
    working_dir: /testbed
    privileged: false
    x-local: true
    environment: {ANSWER: no, VERSION: 3.10, MODE: 0755, PRICE: $$5, GREETING: grüß, EMPTY: "", UNSET: , PASSED: }
    mem_limit: 0.5gb
    deploy:
      resources:
        limits: {cpus: 1.5, pids: 100}
"""
EXPECTED = Config(
    policy="gvisor",
    image="registry.example.com/evals/flask:1",
    working_dir="/testbed",
    folders=["/opt/env"],
    env={
        "ANSWER": "no",
        "VERSION": "3.10",
        "MODE": "0755",
        "PRICE": "$5",
        "GREETING": "grüß",
        "EMPTY": "",
        "PASSED": "on",
    },
    memory="512Mi",
    cpu="1.5",
    processes=100,
)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSED", "on")
    monkeypatch.delenv("TAG", raising=False)

    def read(content, name="compose.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_config(str(tmp_path / name), {"task name": "flask"})

    return read


def service(lines):
    return f"services:\n  default:\n    image: task\n    {lines}\n"


@pytest.mark.parametrize(
    "saved",
    [FULL, FULL.rstrip(), FULL.replace("\n", "\r\n"), FULL.encode("utf-8-sig"), FULL.encode("utf-16")],
    ids=["clean", "no-last-newline", "crlf", "bom", "utf-16"],
)
def test_one_service_gives_its_settings_however_it_was_saved(read, saved):
    assert read(saved) == EXPECTED


def test_a_list_of_variables_and_a_dot_env_file_are_read(read, tmp_path):
    (tmp_path / ".env").write_text("FILED=yes\r\nPASSED=overruled\r\n", encoding="utf-8-sig")
    assert read(service("environment: [A=b=c, PASSED, UNSET, B=$FILED]")).env == {
        "A": "b=c",
        "PASSED": "on",
        "B": "yes",
    }


@pytest.mark.parametrize(("size", "expected"), [("512m", "512Mi"), ("2G", "2048Mi"), ("1000k", "1024000"), ("0", None)])
def test_memory_has_dockers_units(read, size, expected):
    assert read(service(f"mem_limit: {size}")).memory == expected


def test_settings_survive_a_log_and_a_compose_config_is_read_too():
    spec = SandboxEnvironmentSpec("sandboxrun", EXPECTED)
    assert {SandboxEnvironmentSpec.model_validate_json(spec.model_dump_json())} == {spec}

    given = ComposeConfig.model_validate(
        {"services": {"a": {"image": "task", "cpus": 2}}, "x-sandboxrun": {"timeout": 9}}
    )
    assert read_config(given, {}) == Config(image="task", cpu="2.0", timeout=9)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (service("init: true\n  victim: {image: other}"), r"2 services \('default', 'victim'\)"),
        (service("build: ."), "`build`.*push"),
        (service("ports: ['80:80']"), "`ports`.*server"),
        (service("command: python server.py"), "'python server.py'.*outlives"),
        (service("command: sh -c 'nginx; sleep infinity'"), "nginx"),
        (service("entrypoint: [/start.sh]\n    command: sleep infinity"), "/start.sh"),
        (service("user: root"), "never as root"),
        (service("user: 0"), "never as root"),
        (service("privileged: true"), "`privileged`.*root"),
        (service("volumes: [.:/src]"), "`volumes`.*`files`"),
        (service("network_mode: host"), "no network"),
        (service("runtime: nvidia"), "the policy chooses"),
        (service("deploy: {resources: {reservations: {devices: [{count: 1}]}}}"), "GPU"),
        (service("deploy: {replicas: 2}"), "deploy.replicas"),
        (service("workdir: /a"), "'workdir'"),
        (service("mem_limit: lots"), "'lots' is no size"),
        (service("working_dir: ${SAMPLE_METADATA_ABSENT}"), "SAMPLE_METADATA_ABSENT is not set"),
        (service("working_dir: [/a]"), "'working_dir' must have text"),
        (service("x-sandboxrun: {policy: gvisor}"), "top of the file"),
        (service("init: true\nx-sandboxrun: {polcy: gvisor}"), "polcy"),
        (service("init: true\ninclude: [other.yaml]"), "`include`"),
        ("services:\n  default:\n", "no `image`"),
        ("services:\n\tdefault: {}\n", "(?s)not valid YAML.*line 2"),
        ("services: " + "[" * 5000, "not valid YAML"),
        ("#" * (1 << 20) + "\n", "at most"),
        ("", "no `services`"),
    ],
    ids=range(26),
)
def test_any_other_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        read(content)
    assert "compose.yaml" in str(raised.value)


def test_a_dockerfile_is_refused_with_its_cause(read):
    with pytest.raises(ValueError, match=r"Dockerfile.*build and push"):
        read("FROM scratch\n", "Dockerfile")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$A/${A}x {a} 5$ $$A", "a/ax {a} 5$ $A"),
        ("${EMPTY:-d} ${EMPTY-d} ${NONE-d}", "d  d"),
        ("${A:+r} ${EMPTY:+r} ${EMPTY+r} ${NONE+$NONE}", "r  r "),
        ("${NONE:-${EMPTY:-$A}} ${A:-$NONE} ${A:?needed}", "a a a"),
        ("$DOLLAR", "$A"),
    ],
)
def test_variables_are_substituted_as_compose_does(text, expected):
    assert interpolate(text, {"A": "a", "EMPTY": "", "DOLLAR": "$A"}) == expected


@pytest.mark.parametrize("text", ["$NONE", "${NONE:?needed}", "${A", "${A:-b", "${}", "${A/a/b}", "${B:-" * 5000])
def test_a_missing_or_malformed_variable_is_an_error(text):
    with pytest.raises(ValueError):
        interpolate(text, {"A": "a"})


def test_any_text_survives_escaping_and_makes_a_label_of_its_own():
    chance = random.Random(0)
    pieces = ["$", "${", "}", ":", "-", "+", "?", "A", "B", " ", "\n", "é", "_", "x" * 30]
    texts = {"".join(chance.choices(pieces, k=chance.randrange(9))) for _ in range(3000)}
    for text in texts:
        assert interpolate(text.replace("$", "$$"), {}) == text
        with contextlib.suppress(ValueError):
            assert interpolate(f"${{A:-{text}}}", {"A": "a"}).startswith("a")
        assert VALUE.fullmatch(label_value(text))
    assert len(set(map(label_value, texts))) == len(texts)
