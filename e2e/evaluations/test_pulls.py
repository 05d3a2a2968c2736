"""Which images are pulled, what the code gets from them, and the cause when one cannot be."""

import contextlib
import http.server
import re
import threading

import pytest
from sandboxrun import SandboxError

long = pytest.mark.long
DECOY = "192.0.2.22"


def ending(result):
    return result.reason, result.status.get("cause", {}).get("code")


def variables_in(output):
    return dict(line.split("=", 1) for line in output.splitlines())


@pytest.fixture
def any_port(sandbox_under, make_task_policy):
    return sandbox_under(make_task_policy({"allowedImages": [f"{DECOY}:{port}/evals/" for port in range(5000, 5004)]}))


@pytest.mark.parametrize("policy", ["default", pytest.param("gvisor", marks=long)])
def test_an_image_by_tag_gives_its_variables_and_folder_and_kubernetes_gives_none(sandbox_under, task_image, policy):
    result = sandbox_under(policy).run("env; check >&2", image=task_image.by_tag, env={"REPLACED": "run"})
    assert result.ok, result
    assert result.stderr == "checked\n"
    assert result.status["sandbox"]["imageID"] == task_image.by_digest

    variables = variables_in(result.stdout)
    expected = {"TASK": "two words", "PWD": "/testbed", "HOME": "/home/sandbox", "REPLACED": "run"}
    assert {name: variables.get(name) for name in expected} == expected
    assert [name for name in variables if "KUBERNETES" in name or "_PORT" in name or name == "HOSTNAME"] == []


def test_an_image_by_digest_is_pulled_and_starts_in_work_if_it_names_no_folder(sandbox, registry):
    image = registry.push("by-digest", {"/version": "first\n"})
    registry.push("by-digest", {"/version": "second\n"})

    result = sandbox.run("cat /version; pwd", image=image.by_digest)
    assert result.stdout == "first\n/work\n", result
    assert any(image.digest in line for line in registry.pulls_of(image))


def test_an_image_outside_the_list_is_denied_and_never_pulled(sandbox, registry):
    for under in ("other", "evals-other", "other/evals"):
        image = registry.push("denied", under=under)
        assert ending(sandbox.run("true", runtime="task", image=image.by_tag)) == ("Denied", "ImageNotAllowed")
        with pytest.raises(SandboxError, match="allow"):
            sandbox.create_workspace(image=image.by_digest)
        assert registry.pulls_of(image) == []


def test_a_runtime_without_a_list_takes_no_image(sandbox, registry):
    image = registry.push("not-for-bash")
    assert ending(sandbox.run("true", runtime="bash", image=image.by_tag)) == ("Denied", "ImageNotAllowed")
    assert registry.pulls_of(image) == []


def test_a_missing_image_gives_its_cause(sandbox, task_image):
    result = sandbox.run("true", image=f"{task_image.repository}:absent")
    assert ending(result) == ("StartFailed", "ImageNotFound"), result
    assert f"{task_image.repository}:absent" in result.message


@long
def test_a_workspace_with_a_missing_image_says_so(sandbox, task_image):
    with pytest.raises(SandboxError, match=f"{task_image.repository}:absent"):
        sandbox.create_workspace(image=f"{task_image.repository}:absent")


def test_a_private_image_gives_its_cause(any_port, registry):
    image = registry.push("private").by_tag.replace(":5000/", ":5001/")
    # The registry writes this file, with a password that no node has.
    with registry.serving(5001, auth={"htpasswd": {"realm": "test", "path": str(registry.folder / "htpasswd")}}):
        result = any_port.run("true", image=image)
    assert ending(result) == ("StartFailed", "ImagePrivate"), result


@pytest.mark.parametrize("has_index", [True, pytest.param(False, marks=long)], ids=["index", "single"])
def test_an_image_of_another_architecture_gives_its_cause(sandbox, registry, has_index):
    if has_index:
        image = registry.push_index("foreign-index", "s390x")
    else:
        # The first bytes of a program for that architecture stand in for its bash.
        header = b"\x7fELF\x02\x02\x01".ljust(16, b"\0") + b"\0\x02\0\x16".ljust(48, b"\0")
        image = registry.push("foreign", {"/usr/bin/bash": (header, 0o755)}, architecture="s390x")

    result = sandbox.run("true", image=image.by_tag)
    assert ending(result) == ("StartFailed", "ImageArchitecture"), result


@contextlib.contextmanager
def stalling_registry(port):
    """Sends a node to the real registry for manifests, and never sends a layer."""
    asked = threading.Event()
    over = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if "/blobs/" in self.path:
                asked.set()
                over.wait(120)
                return
            self.send_response(307)
            self.send_header("location", f"http://{DECOY}:5000{self.path}")
            self.end_headers()

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer((DECOY, port), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield asked
        finally:
            over.set()
            server.shutdown()


@long
def test_a_slow_pull_gives_its_cause_at_the_start_deadline(any_port, registry):
    image = registry.push("slow").by_tag.replace(":5000/", ":5002/")
    with stalling_registry(5002) as asked:
        result = any_port.run("true", image=image, start_deadline=20)
    assert asked.is_set()
    assert ending(result) == ("StartFailed", "ImagePullSlow"), result


@long
def test_a_registry_that_does_not_answer_counts_as_slow(any_port):
    result = any_port.run("true", image=f"{DECOY}:5003/evals/unserved:1", start_deadline=20)
    assert ending(result) == ("StartFailed", "ImagePullSlow"), result


@long
@pytest.mark.parametrize(("is_set", "expected"), [(True, "two words in /testbed\n"), (False, "nothing in /work\n")])
def test_a_fixed_image_gives_its_environment_only_on_request(
    sandbox_under, make_task_policy, task_image, is_set, expected
):
    policy = make_task_policy({"image": task_image.by_tag, "allowedImages": [], "imageEnvironment": is_set})
    result = sandbox_under(policy).run('echo "${TASK-nothing} in $PWD"', runtime="task")
    assert result.stdout == expected, result


def test_an_approval_needs_a_digest(cluster, sandbox_under, approval_policy, registry):
    image = registry.push("unapproved")
    result = sandbox_under(approval_policy).run("true", image=image.by_tag)
    assert result.reason == "Denied" and "digest" in result.message, result
    assert registry.pulls_of(image) == []


@long
def test_an_image_by_digest_is_shown_to_the_approver_and_pulled_only_once_approved(
    cluster, sandbox_under, approval_policy, registry, tmp_path
):
    image = registry.push("approved")
    sandbox = sandbox_under(approval_policy)
    results = []
    waiting = threading.Thread(
        target=lambda: results.append(sandbox.run("echo ran", image=image.by_digest)), daemon=True
    )
    waiting.start()

    def awaiting_run():
        runs = [
            run for run in cluster.get("sandboxruns -n agents")["items"] if run["spec"].get("image") == image.by_digest
        ]
        return runs and runs[0].get("status", {}).get("reason") == "AwaitingApproval" and runs[0]["metadata"]["name"]

    name = cluster.eventually(awaiting_run)
    assert registry.pulls_of(image) == []

    shown = cluster.sh("sandboxrun", "approve", "-n", "agents", name, "--yes")
    assert image.by_digest in re.sub(r"\n +\+ ", "", shown.stdout)
    waiting.join(120)
    assert [result.stdout for result in results] == ["ran\n"]
