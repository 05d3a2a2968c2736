"""Each SDK gives runs and workspaces an image and labels."""

import secrets

import pytest
from sandboxrun import SandboxError

IMAGE = "localhost/sandboxrun/tasks/example:dev"


def labels_of(cluster, kind, task):
    found = cluster.get(f"{kind} -n agents -l task={task}")["items"]
    labels = [each["metadata"]["labels"].items() for each in found]
    return sorted(" ".join(f"{key}={value}" for key, value in each if key in ("client", "try")) for each in labels)


def test_a_run_with_an_image_gets_a_runtime_that_allows_it_and_its_labels(cluster, sdk):
    task = secrets.token_hex(8)
    result = sdk.script("", "echo $TASK $PWD", image=IMAGE, labels={"task": task, "try": "1"})
    assert result == {"reason": "Completed", "stdout": "example /testbed\n"}
    assert labels_of(cluster, "sandboxruns", task) == ["client=test try=1"]
    assert sdk.script("", "", image="localhost/elsewhere/example:dev")["reason"] == "Denied"


def test_a_bad_label_is_refused(sdk):
    for labels in ({"a": "b,c=d"}, {"a b": "c"}, {"a": "-"}, {"x.sandboxrun.dev/owner": "me"}):
        with pytest.raises(SandboxError, match="label"):
            sdk.script("", "", labels=labels)


@pytest.mark.long
def test_a_workspace_and_its_fork_keep_an_image_and_its_folders(cluster, sdk, direct, free_name):
    task = secrets.token_hex(8)
    assert sdk.create_with_image(free_name, image=IMAGE, folders=["/testbed"], labels={"task": task}) == "/testbed\n"
    assert sdk.script(free_name, "echo kept >note")["reason"] == "Completed"
    with pytest.raises(SandboxError, match="exists"):
        sdk.create(free_name)

    fork = direct.workspace(sdk.fork(free_name, labels={"task": task, "try": "2"}))
    try:
        assert sdk.script(fork.name, "cat /testbed/note")["stdout"] == "kept\n"
        assert fork.exec("echo $TASK $PWD").stdout == b"example /testbed\n"
        assert labels_of(cluster, "sandboxworkspaces", task) == ["client=test", "client=test try=2"]
        assert labels_of(cluster, "sandboxruns", task) == ["client=test"]
    finally:
        fork.delete()


def test_a_workspace_that_cannot_be_made_raises_the_cause_and_is_gone(sdk, direct, free_name):
    with pytest.raises(SandboxError, match="does not allow the image"):
        sdk.create_with_image(free_name, image="localhost/elsewhere/example:dev")
    assert free_name not in direct.workspace_names()
