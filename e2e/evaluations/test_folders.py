"""A workspace with an image, and the folders of it that it keeps."""

import pytest
from sandboxrun import SandboxError

long = pytest.mark.long
POLICIES = ["default", "volumes", "gvisor", "gvisor-volumes"]


def output(workspace, script):
    result = workspace.run(f"set -e\n{script}")
    assert result.ok, result
    return result.stdout


@pytest.mark.parametrize("policy", ["default", *(pytest.param(name, marks=long) for name in POLICIES[1:])])
def test_a_kept_folder_is_the_codes_own_and_lasts_while_the_root_stays_read_only(sandbox_under, task_image, policy):
    with sandbox_under(policy).create_workspace(
        image=task_image.by_tag, folders=["/testbed", "/opt/data"]
    ) as workspace:
        assert workspace.files.read("/testbed/module.py") == b"broken\n"
        assert workspace.status["image"]["workingDir"] == "/testbed"

        first = """
            stat -c %u . module.py bin empty /opt/data
            check
            echo fixed >link
            rm /opt/data/table
            mkdir new
            (: >/open/file) 2>&1 | grep -o Read-only
        """
        assert output(workspace, first).split() == [*["65532"] * 5, "checked", "Read-only"]
        assert workspace.files.read("module.py") == b"fixed\n" and b"-broken\n+fixed\n" in workspace.files.diff()
        second = output(workspace, "cat module.py; ls . /opt/data")
        assert second.split() == ["fixed", ".:", "bin", "empty", "link", "module.py", "new", "/opt/data:"]


@pytest.mark.parametrize("policy", ["default", pytest.param("volumes", marks=long)])
def test_a_runs_input_and_output_files_are_in_the_kept_folder_that_it_starts_in(
    cluster, env, sandbox_under, task_image, policy, tmp_path
):
    with sandbox_under(policy).create_workspace(image=task_image.by_tag, folders=["/testbed"]) as workspace:
        code = "cat given >small; head -c 2000000 /dev/zero >large; echo 1 >/work/result.json; echo >/work/beside"
        result = workspace.run(code, files={"given": "input"}, result_schema={"type": "integer"})
        sizes = {path: file.size for path, file in result.files.items()}
        assert (sizes, result.status["result"]) == ({"small": 5, "large": 2_000_000}, 1), result

        command = f"sandboxrun run --policy {policy} --workspace {workspace.name} --out {tmp_path} -c"
        cluster.sh(*command.split(), "cat large >bin/copy", env=env)
        assert (tmp_path / "bin/copy").stat().st_size == 2_000_000


@long
def test_a_workdir_inside_a_kept_folder_comes_back_and_is_never_searched_through_a_link(sandbox, registry):
    image = registry.push("inner", {"/testbed/$(HOME)/file": ""}, WorkingDir="/testbed/$(HOME)")
    with sandbox.create_workspace(image=image.by_tag, folders=["/testbed"]) as workspace:
        output(workspace, 'rm -r "$PWD"')
        assert list(workspace.run("pwd >where").files) == ["where"]
        assert workspace.files.read("where") == b"/testbed/$(HOME)\n"

        linked = workspace.run('rm -r "$PWD"; ln -s /usr/bin "$PWD"', outputs=["*"])
        assert (linked.ok, list(linked.files)) == (True, []), linked


@long
@pytest.mark.parametrize("policy", POLICIES)
def test_a_kept_folder_forks_and_restores(sandbox_under, task_image, policy):
    sandbox = sandbox_under(policy)
    with sandbox.create_workspace(image=task_image.by_tag, folders=["/testbed"]) as workspace:
        start = workspace.status["snapshot"]
        output(workspace, "echo first >module.py")
        assert b"-broken\n+first\n" in workspace.files.diff("/testbed")

        with workspace.fork() as fork:
            assert output(fork, "cat module.py; echo $TASK; echo forked >module.py") == "first\ntwo words\n"
            assert fork.status["image"] == workspace.status["image"]
            assert workspace.files.read("/testbed/module.py") == b"first\n"

        workspace.restore(start)
        workspace.files.write("/testbed/written", "from outside\n")
        assert output(sandbox.workspace(workspace.name), "cat module.py written") == "broken\nfrom outside\n"
        with pytest.raises(PermissionError):
            workspace.files.write("/opt/data/table", "not kept")


@pytest.mark.parametrize("by_url", [True, False], ids=["service", "kubeconfig"])
def test_the_places_that_the_sandbox_depends_on_cannot_be_kept(make_workspace, registry, by_url):
    image = registry.push("reserved")
    reserved = [
        "/proc",
        "/sys/fs",
        "/dev/shm",
        "/etc",
        "/run",
        "/var",
        "/sandboxrun",
        "/work",
        "/tmp/a",
        "/home",
        "/usr",
    ]
    malformed = ["/", "testbed", "/testbed/../proc", "//proc", "/./proc"]
    for folders in [*([folder] for folder in reserved + malformed), ["/a", "/a/b"]]:
        with pytest.raises(SandboxError, match="folder"):
            make_workspace(by_url=by_url, image=image.by_tag, folders=folders)
    assert registry.pulls_of(image) == []


@long
def test_a_folder_that_the_image_lacks_starts_empty_and_one_that_only_root_reads_is_refused(sandbox, registry):
    image = registry.push("closed", {"/closed/key": ("secret", 0o600)})
    with sandbox.create_workspace(image=image.by_tag, folders=["/absent"]) as workspace:
        assert output(workspace, "ls -A /absent; echo kept >/absent/file") == ""
        assert workspace.files.read("/absent/file") == b"kept\n"

    with pytest.raises(SandboxError, match="/closed/key"):
        sandbox.create_workspace(image=image.by_tag, folders=["/closed"])


@long
def test_a_workspace_keeps_its_digest_when_the_tag_moves(sandbox, registry):
    first = registry.push("moving", {"/version": "first\n"})
    with sandbox.create_workspace(image=first.by_tag) as workspace:
        assert workspace.status["image"]["reference"].endswith(first.digest)

        second = registry.push("moving", {"/version": "second\n"})
        registry.remove_from_node(first.repository)
        assert sandbox.run("cat /version", image=first.by_tag).stdout == "second\n"

        assert output(workspace, "cat /version") == "first\n"
        with workspace.fork() as fork:
            assert output(fork, "cat /version") == "first\n"
        assert workspace.run("cat /version", image=second.by_digest).reason == "Denied"
