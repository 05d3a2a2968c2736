"""An image weakens no control, and what is wrong with one is no fault of the policy."""

from pathlib import Path

import pytest
from sandboxrun import SandboxError

long = pytest.mark.long
pytestmark = pytest.mark.parametrize("policy", ["default", pytest.param("gvisor", marks=long)])

# This stands in for a supervisor of the image's own. A pod that ran it would end with this status.
IMPOSTOR = ("#!/usr/bin/bash\nexit 42\n", 0o755)

# Each line prints a word only if its control holds. The one socket is aimed at loopback.
PROBE = """
[ "$(id -u) $(id -g)" = "65532 65532" ] && echo user
grep -q '^CapEff:.0*$' /proc/self/status && echo capabilities
(: >/open/file) 2>&1 | grep -q 'Read-only' && echo root
(: >/dev/tcp/127.0.0.1/9) 2>&1 | grep -q 'socket:' && echo sockets
grep -qa 'TASK=\\|KUBERNETES' /proc/1/environ || echo environment
"""
HELD = ["user", "capabilities", "root", "sockets", "environment"]

PRELOADED = """
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
__attribute__((constructor)) static void loaded(void) {
  char program[4096] = "";
  if (readlink("/proc/self/exe", program, sizeof program - 1) < 0 || strstr(program, "supervisor")) _exit(42);
  setenv("PRELOADED", "yes", 1);
}
"""


@pytest.fixture
def push(registry, request):
    def push(entries, **config):
        name = request.node.name.lower().replace("[", "-").rstrip("]")[-60:].strip("_-")
        return registry.push(name, {"/open": ("", "folder"), **entries}, **config).by_tag

    return push


@pytest.fixture
def sandbox(cluster, sandbox_under, policy):
    yield sandbox_under(policy)
    conditions = cluster.get(f"sandboxpolicy {policy}")["status"]["conditions"]
    assert {each["type"]: each["status"] for each in conditions}["Ready"] == "True", conditions


def is_unsafe(result):
    return (result.reason, result.status.get("cause", {}).get("code")) == ("IsolationFailed", "ImageUnsafe")


def test_its_supervisor_user_entry_point_setuid_program_and_preload_change_nothing(cluster, sandbox, push, tmp_path):
    cluster.sh("gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "preload.so", input=PRELOADED)
    entries = {
        "/sandboxrun/supervisor": IMPOSTOR,
        "/sandboxrun/closed/log": ("", 0o666),
        "/usr/bin/id-as-root": (Path("/usr/bin/id").read_bytes(), 0o6755),
        "/preload.so": ((tmp_path / "preload.so").read_bytes(), 0o755),
        "/etc/ld.so.preload": "/preload.so\n",
        "/etc/passwd": "root:x:0:0::/:/usr/bin/bash\nsandbox:x:65532:0::/:/usr/bin/bash\n",
    }
    variables = ["TASK=hostile", "LD_PRELOAD=/preload.so", "RUST_MIN_STACK=1", "TOKIO_WORKER_THREADS=0"]
    image = push(entries, Env=variables, User="0:0", Entrypoint=["/sandboxrun/supervisor"], Cmd=["serve"])

    result = sandbox.run(f"{PROBE}\nid-as-root -u; id-as-root -g; env | grep PRELOADED", image=image)
    assert result.stdout.split() == [*HELD, "65532", "65532", "PRELOADED=yes"], result


@long
def test_its_groups_do_not_reach_the_code(sandbox, push):
    entries = {"/etc/passwd": "sandbox:x:65532:65532::/:/usr/bin/bash\n", "/etc/group": "root:x:0:sandbox\n"}
    result = sandbox.run("id -G", image=push(entries))
    assert is_unsafe(result) or result.stdout == "65532\n", result


@pytest.mark.parametrize(
    "target",
    [
        # The runtime resolves this one before it starts the container, and the kernel then resolves it differently.
        pytest.param("/proc/self/cwd", id="cwd"),
        pytest.param("/planted", id="folder", marks=long),
        pytest.param("/tmp", id="scratch", marks=long),
    ],
)
def test_a_link_in_place_of_the_supervisors_folder_never_starts_its_own(sandbox, push, target):
    image = push({"/planted/supervisor": IMPOSTOR, "/sandboxrun": (target, "link")}, WorkingDir="/planted")
    result = sandbox.run(PROBE, image=image)
    assert is_unsafe(result) or result.stdout.split() == HELD, result


@pytest.mark.parametrize(
    ("path", "target"),
    [
        pytest.param("/work", "/open", id="work"),
        pytest.param("/work", "/usr/bin", id="work-on-programs", marks=long),
        pytest.param("/tmp", "/open", id="tmp", marks=long),
        pytest.param("/home", "/open", id="home", marks=long),
    ],
)
def test_a_link_in_place_of_scratch_is_refused(sandbox, push, path, target):
    result = sandbox.run("echo ran", image=push({path: (target, "link")}))
    assert is_unsafe(result) and "link" in result.message, result
    assert result.stdout == ""


@pytest.mark.parametrize(
    "path", ["/data", pytest.param("/work/cache", marks=long), pytest.param("/dev/data", marks=long)]
)
def test_a_volume_gives_the_code_no_disk_of_the_node(sandbox, registry, path):
    image = registry.push(f"volume{path}", Volumes={path: {}})
    result = sandbox.run("echo ran", image=image.by_tag)
    assert is_unsafe(result) and path in result.message, result


@pytest.mark.parametrize(
    ("link", "folder"),
    [pytest.param("/testbed", "/testbed", id="kept"), pytest.param("/opt", "/opt/bin", id="above", marks=long)],
)
def test_a_link_in_place_of_a_kept_folder_is_refused(sandbox, push, link, folder):
    with pytest.raises(SandboxError, match="link"):
        sandbox.create_workspace(image=push({link: ("/usr", "link")}), folders=[folder])


@long
def test_a_kept_folder_keeps_no_setuid_bit_and_follows_no_link(sandbox, push):
    entries = {"/testbed/id": (Path("/usr/bin/id").read_bytes(), 0o6755), "/testbed/out": ("/proc/1", "link")}
    with sandbox.create_workspace(image=push(entries), folders=["/testbed"]) as workspace:
        listed = {entry.path: entry.type for entry in workspace.files.list("/testbed", recursive=True)}
        result = workspace.run(f"{PROBE}\n/testbed/id -u; stat -c %a /testbed/id")
    assert sorted(listed.values()) == ["file", "symlink"]
    assert result.stdout.split() == [*HELD, "65532", "755"], result
