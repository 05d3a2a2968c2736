"""A push sends only what git would share, and a pull keeps the user's work and runs nothing."""

import io
import json
import os
import stat
import tarfile

import pytest
from sandboxrun import PullConflict, SandboxError, WorkspaceWarning

REPOSITORY = r"""git init -q repository; cd repository; mkdir -p services/api/tests build
    printf '.env\r\n*.log\n!keep.log\nbuild/\n/services/billing/plans' >.gitignore
    for file in a.py b.py c.py services/api/app.py services/api/tests/sample.log; do echo old >$file; done
    git add -f .; git commit -qm first; git tag first; git branch other
    echo SECRET >>a.py; git stash -q
    git remote add origin https://user:SECRET@example.com/a.git; git config http.extraHeader SECRET
    echo local.txt >>.git/info/exclude; mkdir ../home/git; echo '*.swp' >../home/git/ignore
    for file in .env build/out local.txt a.swp services/api/.env services/api/run.log; do echo SECRET >$file; done
    echo new >keep.log"""


@pytest.fixture
def bash(cluster, tmp_path):
    return lambda script, cwd=tmp_path: cluster.sh("bash", "-euc", script, cwd=cwd).stdout


@pytest.fixture
def repository(bash, tmp_path):
    bash(REPOSITORY)
    return tmp_path / "repository"


def tree(folder):
    """Returns the content of each file and link."""
    paths = [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_bytes() for path in paths
    }


def stored(workspace, folder):
    """Unpacks all that the test itself pushed. No code has run in the workspace."""
    workspace.files.pull(archive := io.BytesIO(), all=True)
    archive.seek(0)
    with tarfile.open(fileobj=archive) as tar:
        tar.extraction_filter = lambda member, _: member.replace(uid=None, gid=None, deep=False)
        tar.extractall(folder)
    return folder


def test_a_push_sends_the_history_and_neither_ignored_files_nor_credentials(sdk, workspace, repository, bash, tmp_path):
    bash("git init -q vendor; cd vendor; echo key >.gitignore; echo SECRET >key; git config a.b SECRET", repository)
    bash("git clone -q --bare . mirror; git -C mirror config a.b SECRET", repository)
    before = tree(repository)
    left_out = sdk.push(workspace.name, repository)
    private = [
        ".env",
        "a.swp",
        "build",
        "local.txt",
        "mirror",
        "services/api/.env",
        "services/api/run.log",
        "vendor/key",
    ]
    assert left_out == private
    assert ["local.txt" in note for note in sdk.notes] == [True]
    assert tree(repository) == before

    copy = stored(workspace, tmp_path / "copy")
    assert [path for path, content in tree(copy).items() if b"SECRET" in content] == []
    assert "SECRET" not in bash(
        "git fsck --strict; git cat-file --batch-all-objects --batch | tr -cd '[:print:]'", copy
    )
    assert bash("git status --short; git for-each-ref --format='%(refname)'", copy).splitlines() == [
        "?? keep.log",
        "?? vendor/",
        "refs/heads/main",
        "refs/heads/other",
        "refs/tags/first",
    ]

    assert sdk.push(workspace.name, repository, gitignore=False) == ["mirror"]
    assert workspace.files.read(".env") == b"SECRET\n"
    assert b"SECRET" not in workspace.files.read(".git/config")
    for folder, words in [("build", "git ignores all of"), (".git", "git's own files"), ("mirror", "git's own files")]:
        with pytest.raises(SandboxError, match=words):
            sdk.push(workspace.name, repository / folder)


@pytest.mark.parametrize("way", ["python", "typescript"])
@pytest.mark.parametrize("source", ["repository", "repository/services/api", "linked", "plain", "partial"])
def test_a_push_gives_what_the_command_line_gives(cluster, env, sdk, direct, workspace, repository, bash, source):
    bash("git config core.hooksPath services/api/hooks; git worktree add -q ../linked other", repository)
    bash("cp repository/.env linked; cp -r linked plain; rm plain/.git")
    bash("echo new >a.py; git commit -qam second; git config uploadpack.allowFilter true", repository)
    bash("git clone -q --filter=tree:0 --sparse file://$PWD/repository partial")
    folder = repository.parent / source
    sdk.push(workspace.name, folder)
    with direct.create_workspace() as other:
        cluster.sh("sandboxrun", "workspace", "push", other.name, folder, env=env)
        own, reference = (stored(each, folder.with_name(each.name)) for each in (workspace, other))

    def described(copy):
        origins = "find . -name '*sandboxrun-origin.json' -exec jq -S 'with_entries(select(.value | length > 0))' {} +"
        history = "test ! -e .git || { git status --short; git log --all --format=%H%d; git symbolic-ref HEAD; }"
        files = {path for path in tree(copy) if not path.startswith(".git/")}
        return files, bash(f"{origins}; {history}", copy).replace("\\r", "").replace('\\n"', '"')

    assert described(own) == described(reference)
    assert ".env" not in tree(own)


def test_a_pull_keeps_the_users_commit_and_writes_nothing_that_would_run(sdk, workspace, repository, bash):
    bash("git config core.hooksPath tools/hooks; chmod 600 a.py", repository)
    sdk.push(workspace.name, repository)
    code = """printf '[core]\\nfsmonitor = "touch ran"\\n' >>.git/config; echo agent >a.py; chmod +x a.py; rm c.py
        mkdir -p tools/hooks .vscode; echo 'touch ran' | tee tools/hooks/pre-commit .vscode/tasks.json >new.log
        ln -s /etc/passwd out; echo new >$'\\xff\\n%41'"""
    sdk.run(workspace.name, code)
    bash("echo user >b.py; git commit -qam second; git config include.path ../later.cfg", repository)
    workspace.files.write("later.cfg", "[core]\nfsmonitor = touch ran\n")
    before = tree(repository)
    inode = (repository / "a.py").stat().st_ino

    pulled = sdk.pull(workspace.name, repository)
    odd = os.fsdecode(b"\xff\n%41")
    del before["c.py"]
    assert tree(repository) == before | {"a.py": b"agent\n", odd: b"new\n"}
    assert (pulled["written"], pulled["deleted"]) == (["a.py", odd], ["c.py"])
    assert {path: reason for path, reason in pulled["held_back"].items() if reason != "git"} == {
        ".vscode": "tool",
        "later.cfg": "tool",
        "out": "link",
        "tools/hooks": "tool",
    }
    assert "new.log" in sdk.notes[-2] and ".vscode" in sdk.notes[-1]
    found = (repository / "a.py").stat()
    assert (stat.S_IMODE(found.st_mode), found.st_ino != inode) == (0o700, True)

    sdk.pull(workspace.name, repository, trust=True, gitignore=False, force=True)
    assert tree(repository).keys() >= {".vscode/tasks.json", "new.log", "out"}
    assert tree(repository)[".git/config"] == before[".git/config"]
    with pytest.raises(SandboxError, match="git's own files"):
        sdk.pull(workspace.name, repository / ".git/hooks", force=True)


def test_a_conflict_refuses_the_pull_before_any_write(sdk, gateway, workspace, repository):
    sdk.push(workspace.name, repository)
    for path in ("a.py", "b.py", "new.py"):
        workspace.files.write(path, "agent")
    workspace.files.remove("c.py")
    for path in ("b.py", "c.py", "new.py"):
        (repository / path).write_text("user")
    before = tree(repository)
    with pytest.raises(PullConflict) as raised:
        sdk.pull(workspace.name, repository)
    assert (raised.value.paths, tree(repository)) == (("b.py", "c.py", "new.py"), before)

    sdk.pull(workspace.name, repository, force=True)
    del before["c.py"]
    assert tree(repository) == before | dict.fromkeys(["a.py", "b.py", "new.py"], b"agent")

    workspace.files.write("a.py", "again")
    gateway.fail(r"/archive\?", "busy", lambda: (repository / "a.py").write_text("saved meanwhile"))
    with pytest.raises(PullConflict):
        sdk.pull(workspace.name, repository)
    assert tree(repository) == before | {"a.py": b"saved meanwhile", "b.py": b"agent", "new.py": b"agent"}


def test_a_second_push_carries_the_users_changes_and_keeps_the_workspaces(sdk, workspace, repository, bash):
    sdk.push(workspace.name, repository / "services", path="new/folder")
    sdk.push(workspace.name, repository)
    workspace.files.write("a.py", "agent")
    workspace.files.write(".git/refs/heads/main", f"{'1' * 40}\n")
    bash("git rm -q b.py; git commit -qm second", repository)
    sdk.push(workspace.name, repository)
    assert workspace.files.read("a.py") == b"agent"
    assert {"/work/b.py", "/work/new"} & set(sdk.list(workspace.name)) == {"/work/new"}
    assert any(note.endswith("before-push-111111111111") for note in sdk.notes)
    assert workspace.files.read(".git/refs/heads/before-push-111111111111") == b"1" * 40 + b"\n"

    sdk.pull(workspace.name, repository)
    workspace.files.write("a.py", "agent again")
    workspace.files.write("local.txt", "agent")
    sdk.push(workspace.name, repository)
    sdk.diff(workspace.name)
    (repository / "a.py").write_text("user")
    with pytest.raises(SandboxError, match=r'nothing was pushed.*"a\.py", "local\.txt";'):
        sdk.push(workspace.name, repository, gitignore=False)
    assert workspace.files.read("a.py") == b"agent again"
    sdk.push(workspace.name, repository, force=True)
    assert workspace.files.read("a.py") == b"user"


@pytest.mark.parametrize("way", ["python", "typescript"])
def test_a_push_sends_an_object_that_was_missing_for_a_moment(sdk, workspace, repository, bash, tmp_path):
    """The script stands in for `git gc`."""
    hide = """file=.git/objects/$(git rev-parse HEAD:a.py | sed 's|..|&/|'); mv $file ../away
        (sleep 1; mv ../away $file) >/dev/null 2>&1 &"""
    bash(hide, repository)
    sdk.push(workspace.name, repository)
    assert bash("git fsck --strict; git show HEAD:a.py", stored(workspace, tmp_path / "copy")) == "old\n"


@pytest.mark.parametrize("way", ["python", "typescript"])
def test_a_pull_goes_on_past_a_merged_change_and_no_other(sdk, workspace, repository):
    sdk.push(workspace.name, repository)
    workspace.files.write("a.py", "old\nagent\n")
    workspace.files.write("b.py", "agent\n")
    (repository / "a.py").write_text("user\nold\nagent\n")
    assert sdk.pull(workspace.name, repository)["written"] == ["b.py"]

    workspace.files.write("a.py", "agent\nold\n")
    workspace.files.write("b.py", "again\n")
    with pytest.raises(PullConflict):
        sdk.pull(workspace.name, repository)
    assert sdk.pull(workspace.name, repository, merged=["a.py"])["written"] == ["b.py"]
    assert (repository / "a.py").read_text() == "user\nold\nagent\n"

    workspace.files.write("c.py", "old\nagent\n")
    workspace.files.diff()
    (repository / "c.py").write_text("user\nold\nagent\n")
    workspace.files.write("c.py", "old\n")
    with pytest.raises(PullConflict):
        sdk.pull(workspace.name, repository)


def test_a_pull_waits_for_a_restore_and_never_follows_a_stale_one(cluster, sdk, workspace, tmp_path):
    def export():
        found = json.loads(cluster.sh("kubectl", "get", "sandboxworkspaces", "-A", "-o", "json").stdout)["items"]
        return next(each for each in found if each["metadata"]["name"] == workspace.name)

    def restore(exported):
        workspace.delete()
        (tmp_path / "export.json").write_text(json.dumps(exported))
        cluster.sh("kubectl", "create", "-f", tmp_path / "export.json")

    (folder := tmp_path / "folder").mkdir()
    (folder / "a").write_text("old")
    sdk.push(workspace.name, folder)
    workspace.files.write("a", "agent")
    sdk.pull(workspace.name, folder)
    workspace.files.write("a", "old")
    first = export()
    restore(first)
    assert sdk.pull(workspace.name, folder)["written"] == ["a"]

    workspace.files.write("a", "only copy")
    sdk.pull(workspace.name, folder)
    restore(first)
    for content in ("1", "2"):
        workspace.files.write("b", content)
    sdk.pull(workspace.name, folder)
    assert tree(folder) == {"a": b"only copy", "b": b"2"}


def test_later_pulls_follow_a_subfolder_back_and_forth(cluster, env, way, sdk, workspace, repository, kubeconfig):
    folder = repository / "services/api"
    sdk.push(workspace.name, folder)
    start = tree(folder)
    for path in ("app.py", "added/a.py", "tests/sample.log", "ignored.log"):
        workspace.files.write(path, "first")
    # The command line keeps the same records.
    own = os.environ | {"KUBECONFIG": str(kubeconfig)} if way == "kubeconfig" else env
    cluster.sh("sandboxrun", "workspace", "pull", workspace.name, folder, env=own)

    workspace.files.write("app.py", "second")
    workspace.files.write("tests/sample.log", "old\n")
    workspace.files.remove("added")
    sdk.pull(workspace.name, folder)
    assert (tree(folder), (folder / "added").exists()) == (start | {"app.py": b"second"}, False)

    (folder / "app.py").write_text("old\n")
    assert sdk.pull(workspace.name, folder)["written"] == []
    assert "you undid" in sdk.notes[-1]
    assert sdk.pull(workspace.name, folder, force=True)["written"] == ["app.py"]


def test_a_new_folder_gets_a_whole_copy_and_no_link_is_followed(sdk, workspace, bash, tmp_path):
    bash(r"""mkdir -p old/{empty,way,kind} outside; cd old; echo a >way/a; ln way/a twin; ln -s way/a link
        echo b >kind/b; echo x >$'\xfe'; echo y >$(printf 'long%.0s' {1..60}); chmod 750 twin; mkfifo fifo
        head -c 200000 /dev/urandom >random; touch -d '2001-02-03 04:05:06.5' random""")
    sdk.push(workspace.name, tmp_path / "old")
    sdk.pull(workspace.name, new := tmp_path / "new")
    listing = r"find . -mindepth 1 ! -name fifo -printf '%p %y %m %n %l\n' | sort | cat -v; stat -c %y random"
    assert bash(listing, new) == bash(listing, tmp_path / "old")

    workspace.files.remove("kind")
    for path in ("kind", "way/b"):
        workspace.files.write(path, "agent")
    bash("rm -r way; ln -s ../outside way; echo user >kind/own", new)
    for words, remedy in [("kind", "rm kind/own"), ("symbolic link", "rm way")]:
        before = tree(new)
        with pytest.raises(SandboxError, match=words):
            sdk.pull(workspace.name, new, force=True)
        assert tree(new) == before
        bash(remedy, new)
    assert sdk.pull(workspace.name, new)["written"] == ["kind", "way/b"]
    assert tree(tmp_path / "outside") == {}


@pytest.mark.parametrize("way", ["python"])
def test_a_pull_goes_on_from_a_diff_that_was_applied(sdk, workspace, repository, bash):
    folder = repository / "services/api"
    sdk.push(workspace.name, folder)
    workspace.files.write("app.py", "first\n")
    (repository.parent / "patch").write_bytes(workspace.files.diff())
    bash("git apply ../../../patch", folder)
    assert (folder / "app.py").read_text() == "first\n"
    workspace.files.write("app.py", "second\n")
    assert sdk.pull(workspace.name, folder)["written"] == ["app.py"]


@pytest.mark.parametrize("way", ["python"])
def test_a_folder_among_a_runs_files_leaves_out_what_git_ignores(workspace, repository):
    files = {"api": repository / "services/api", "build": repository / "build"}
    with pytest.warns(WorkspaceWarning, match="run.log"):
        result = workspace.run("find api build -type f | sort", runtime="bash", files=files)
    assert result.stdout.split() == ["api/app.py", "api/tests/sample.log", "build/out"]
