"""Each write is applied once, each answer is whole or an error, and only what is meant is deleted."""

import os
import secrets
import tarfile

import pytest
from sandboxrun import NoWorkspace, SandboxError

PYTHON = pytest.mark.parametrize("way", ["python", "kubeconfig"])
CREATE_WORKSPACE = r"^POST \S*workspaces(\?|$|/\S+/fork)"
CREATE_RUN = r"^POST \S*runs(\?|$)"


def applying(way, method):
    """Gives the pattern of the request that applies a write."""
    return "^PATCH " if way == "kubeconfig" else f"^{method} "


@PYTHON
def test_a_block_deletes_only_the_workspace_that_it_made(sdk, gateway, direct, workspace, free_name):
    workspace.files.write("work", "a day's")
    for opened in (sdk.sandbox.workspace(workspace.name), sdk.sandbox.create_workspace(workspace.name)):
        with opened:
            pass
    assert workspace.files.read("work") == b"a day's"

    gateway.fail(CREATE_WORKSPACE, "lose")
    with sdk.sandbox.create_workspace(free_name) as made:
        assert made.name in direct.workspace_names()
    assert made.name not in direct.workspace_names()

    with sdk.sandbox.create_workspace(free_name) as made:
        made.delete()
        direct.create_workspace(free_name)
    assert made.name in direct.workspace_names()


@PYTHON
def test_of_two_blocks_that_make_one_name_at_once_only_the_maker_deletes_it(sdk, gateway, direct, free_name):
    gateway.fail(CREATE_WORKSPACE, "busy", lambda: direct.create_workspace(free_name))
    with sdk.sandbox.create_workspace(free_name) as found:
        pass
    assert found.name in direct.workspace_names()


def test_a_write_whose_answer_is_lost_is_applied_once(way, sdk, gateway, workspace):
    def another_writer():
        # This waits behind the first write, if that is still queued.
        workspace.files.write("log", "first\nsecond\n")

    # With a kubeconfig, this sets the ticket, so that the next patch is the write's.
    if way == "kubeconfig":
        sdk.list(workspace.name)
    gateway.fail(applying(way, "PUT"), "lose", another_writer)
    first = sdk.write(workspace.name, "log", "first\n")
    assert workspace.files.read("log") == b"first\nsecond\n"
    assert workspace.files.read("log", snapshot=first) == b"first\n"

    gateway.fail(applying(way, "DELETE"), "cut", another_writer)
    sdk.remove(workspace.name, "log")
    assert workspace.files.read("log") == b"first\nsecond\n"


@PYTHON
def test_each_try_sends_the_same_bytes_of_a_file_or_a_pipe(sdk, gateway, workspace, tmp_path):
    (file := tmp_path / "file").write_text("before")
    gateway.fail("^PUT ", "busy", lambda: file.write_text("afterwards"))
    with file.open("rb") as opened:
        sdk.write(workspace.name, "file", opened)

    reading, writing = os.pipe()
    os.write(writing, b"piped")
    os.close(writing)
    gateway.fail("^PUT ", "busy")
    with open(reading, "rb") as opened:
        sdk.write(workspace.name, "pipe", opened)
    assert (workspace.files.read("file"), workspace.files.read("pipe")) == (b"before", b"piped")


def test_a_push_that_is_refused_for_now_after_ten_minutes_is_sent_again(sdk, gateway, workspace, clock_ahead, tmp_path):
    (tmp_path / "file").write_text("sent")
    gateway.fail("^PUT ", "busy", lambda: clock_ahead.write_text("600"))
    sdk.push(workspace.name, tmp_path / "file")
    assert workspace.files.read("file") == b"sent"


def test_a_run_is_made_once_and_followed_whole_through_lost_and_cut_answers(way, sdk, gateway, workspace):
    gateway.fail(CREATE_RUN, "lose")
    gateway.fail("/events|watch=1", "busy")
    if way != "kubeconfig":
        gateway.fail("/events", "cut")
    result = sdk.run(workspace.name, "echo ran >>log; seq 300; head -c 300000 /dev/zero >large; echo >.hidden")
    assert result["stdout"] == result["shown"] == "".join(f"{number}\n" for number in range(1, 301))
    assert result["files"] == {"log": 4, "large": 300_000}
    # A write takes its turn after any second run.
    workspace.files.make_folder("after")
    assert workspace.files.read("log") == b"ran\n"


@pytest.mark.parametrize("way", ["python", "typescript"])
def test_a_cut_download_of_a_run_is_an_error(sdk, gateway, workspace):
    gateway.fail("^GET .*/files/large", "cut")
    with pytest.raises(SandboxError, match="broke off"):
        sdk.run(workspace.name, "head -c 2000000 /dev/zero >large", outputs=["large"])


def test_a_cut_answer_is_an_error_and_leaves_nothing(sdk, gateway, workspace, tmp_path):
    text = secrets.token_hex(200_000)
    for name in "abc":
        workspace.files.write(name, name + text)
    for route, call, args in [
        ("file", sdk.read, ["a"]),
        ("entries", sdk.list, []),
        ("diff", sdk.diff, []),
        ("archive", sdk.archive, [tmp_path / "cut.tar"]),
        ("changes", sdk.pull, [tmp_path / "cut/folder"]),
        ("archive", sdk.pull, [tmp_path / "cut/folder"]),
    ]:
        gateway.fail(rf"^GET .*/{route}\?", "cut")
        with pytest.raises(SandboxError, match="broke off"):
            call(workspace.name, *args)
    assert not (tmp_path / "cut").exists()
    assert not (tmp_path / "cut.tar").exists() or (tmp_path / "cut.tar").read_bytes() == b""

    assert sdk.read(workspace.name, "a") == f"a{text}"
    assert sdk.diff(workspace.name).endswith(f"+c{text}\n\\ No newline at end of file\n")


def test_a_second_fork_is_refused_once_the_first_has_changed(sdk, gateway, direct, workspace, free_name):
    start = workspace.files.write("a", "start")
    gateway.fail(CREATE_WORKSPACE, "lose", lambda: workspace.files.write("a", "later"))
    fork = direct.workspace(sdk.fork(workspace.name, name=free_name))
    assert fork.files.read("a") == b"start"
    assert sdk.fork(workspace.name, name=free_name, snapshot=start) == fork.name

    fork.files.write("a", "changed")
    with pytest.raises(SandboxError, match="has changed since"):
        sdk.fork(workspace.name, name=free_name, snapshot=start)
    assert fork.files.read("a") == b"changed"


def test_a_deletion_whose_answer_is_lost_spares_the_next_workspace_of_that_name(sdk, gateway, direct, free_name):
    name = sdk.create(free_name)
    gateway.fail("^DELETE ", "lose", lambda: direct.create_workspace(free_name))
    sdk.delete(free_name)
    assert name in direct.workspace_names()

    gateway.fail("^DELETE ", "lose")
    sdk.delete(free_name)
    assert name not in direct.workspace_names()


def test_only_a_missing_workspace_is_taken_for_gone(sdk, gateway, workspace, free_name):
    with pytest.raises(NoWorkspace):
        sdk.list(free_name)
    for call, request in [(sdk.list, "/entries"), (sdk.delete, "^GET "), (sdk.delete, "^DELETE ")]:
        gateway.fail(request, "not_found")
        with pytest.raises(SandboxError) as raised:
            call(workspace.name)
        assert not isinstance(raised.value, NoWorkspace)


def test_reading_and_forking_count_as_use(cluster, sdk, workspace, free_name):
    def used_at():
        annotations = cluster.get(f"sbw -n agents {workspace.name}")["metadata"].get("annotations", {})
        return annotations.get("sandboxrun.dev/used-at")

    for use in (lambda: sdk.list(workspace.name), lambda: sdk.fork(workspace.name, name=free_name)):
        before = used_at()
        # A use within two seconds of the last is not recorded.
        cluster.eventually(lambda use=use, before=before: (use(), used_at() != before)[1], seconds=30)


def test_an_archive_says_what_it_lacks_and_can_have_all(sdk, workspace, tmp_path):
    workspace.files.write(".git/HEAD", "the agent's")
    workspace.files.write("a", "a")
    sdk.archive(workspace.name, tmp_path / "plain.tar")
    sdk.archive(workspace.name, tmp_path / "all.tar", all=True)
    with tarfile.open(tmp_path / "plain.tar") as plain, tarfile.open(tmp_path / "all.tar") as whole:
        assert (plain.getnames(), whole.getnames()) == (["a"], [".git", ".git/HEAD", "a"])
    assert [".git" in note for note in sdk.notes] == [True]


class TestUnderASmallPolicy:
    @pytest.fixture(scope="class")
    @classmethod
    def policy(cls, cluster, url):
        limits = {"default": {"scratchSize": "1Mi"}, "max": {"scratchSize": "1Mi"}}
        with cluster.policy_like("default", {}, limits=limits, workspaces={"loadedPods": 0}) as name:
            yield name

    def test_the_note_of_a_write_reaches_the_user(self, sdk, workspace):
        sdk.write(workspace.name, "small", "x")
        assert sdk.notes == []
        sdk.write(workspace.name, "large", "x" * 3_000_000)
        assert ["scratchSize" in note for note in sdk.notes] == [True]
