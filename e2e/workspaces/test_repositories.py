"""The command line moves a repository to a sandbox and its changes back, as docs/repositories.md says."""

import io
import os
import tarfile
from pathlib import Path

import pytest

START = r"""set -euo pipefail
    export GIT_{AUTHOR,COMMITTER}_NAME=user GIT_{AUTHOR,COMMITTER}_EMAIL=user@localhost
    git init -qb main project; cd project; mkdir -p services/{api,billing}
    printf '.env\n*.log\n' >.gitignore; echo SECRET | tee .env services/api/.env >/dev/null
    for file in services/{api/{a.py,b.py,sample.log},billing/c.py}; do echo 0 >$file; done
    git add -A; git add -f services/api/sample.log; git commit -qm first
    git remote add origin https://user:SECRET@example.com/project
    w=$(sandboxrun workspace create); trap 'sandboxrun workspace delete $w' EXIT
    in_sandbox() { sandboxrun run -w $w -r dev --timeout 120 -c "set -e; $1"; }
"""


@pytest.fixture
def user(cluster, env, tmp_path):
    """Runs a script in a new repository, with a new workspace in $w."""
    own = env | {"XDG_STATE_HOME": str(tmp_path / "state"), "GIT_CONFIG_GLOBAL": "/dev/null"}
    return lambda script: cluster.sh("bash", "-c", START + script, env=own, cwd=tmp_path)


def test_no_secret_goes_in_no_command_comes_out_and_the_commits_of_both_sides_last(user, tmp_path):
    done = user(r"""sandboxrun workspace push $w
        base=$(git rev-parse HEAD)
        in_sandbox "grep -rl SECRET . || git status --short --branch
            echo 1 >services/api/a.py; git commit -qam theirs
            git bundle create -q /tmp/commits.bundle $base..HEAD; git format-patch --stdout $base >/tmp/series
            git config core.fsmonitor 'touch ran'; echo 'touch ran' >.envrc"
        echo mine >services/api/b.py; git commit -qam mine; echo edit >services/billing/c.py
        sandboxrun workspace pull $w .
        git status --short; git status --short; git reflog --format=%s

        git checkout -q services/api/a.py
        sandboxrun workspace cat $w /tmp/commits.bundle >../commits.bundle
        git fetch -q ../commits.bundle HEAD:agent; git log --format=%s agent
        sandboxrun workspace cat $w /tmp/series | git am -q; git log --format=%s""")
    status = [" M services/api/a.py", " M services/billing/c.py"]
    logs = ["mine", "first", "theirs", "first", "theirs", "mine", "first"]
    assert done.stdout.splitlines() == ["## main", *status, *status, *logs]
    assert 'would not share: ".env", "services/api/.env"' in done.stderr
    assert 'own files: ".git"' in done.stderr and 'unasked: ".envrc"' in done.stderr
    assert "fsmonitor" not in (tmp_path / "project/.git/config").read_text()


def test_a_subfolders_changes_come_back_by_patch_and_by_pull_and_a_conflict_writes_nothing(user):
    done = user(r"""sandboxrun workspace push --gitignore $w services/api
        sandboxrun workspace diff $w | git -C services/api apply --allow-empty
        in_sandbox 'ls -A; echo 1 | tee a.py sample.log new.log >/dev/null'
        sandboxrun workspace diff $w | git -C services/api apply --allow-empty
        git status --short --ignored

        in_sandbox 'echo 2 | tee a.py b.py >/dev/null'
        cd services/api; echo mine >b.py
        sandboxrun workspace pull $w . || cat a.py b.py
        sandboxrun workspace pull --force $w .; cat a.py b.py""")
    assert done.stdout.splitlines() == [
        *[".sandboxrun-origin.json", "a.py", "b.py", "sample.log"],
        *[" M services/api/a.py", " M services/api/sample.log", "!! .env", "!! services/api/.env"],
        *["1", "mine", "2", "2"],
    ]
    assert 'both you and the workspace have changed "b.py";' in done.stderr


def test_the_archive_route_holds_back_what_a_pull_does_and_can_give_only_what_differs(api, make_workspace):
    workspace = make_workspace()
    for path in (".git/config", ".vscode/tasks.json"):
        workspace.files.write(path, "x")
    first = workspace.files.write("old", "x")
    workspace.files.write("new", "x")

    def names(**params):
        answer = api.get(f"/v1/workspaces/{workspace.name}/archive", params=params).raise_for_status()
        with tarfile.open(fileobj=io.BytesIO(answer.content)) as archive:
            return [member.name for member in archive if member.isfile()]

    assert names() == ["new", "old"]
    assert names(since=first) == ["new"]
    assert names(trust=True) == [".vscode/tasks.json", "new", "old"]
    assert names(all=True) == [".git/config", ".vscode/tasks.json", "new", "old"]
    held = api.get(f"/v1/workspaces/{workspace.name}/changes").json()["heldBack"]
    assert held == [{"path": ".git", "reason": "git"}, {"path": ".vscode", "reason": "tool"}]


def test_both_sides_work_on_a_real_repository_outlasts_a_new_key_and_a_restore(cluster, env, tmp_path):
    script = r"""set -euo pipefail
        export GIT_{AUTHOR,COMMITTER}_NAME=user GIT_{AUTHOR,COMMITTER}_EMAIL=user@localhost
        admin() { env -u SANDBOXRUN_URL -u SANDBOXRUN_TOKEN KUBECONFIG="$ADMIN" "$@"; }
        git clone -q "$SOURCE" project; cd project
        w=$(sandboxrun workspace create); trap 'sandboxrun workspace delete $w' EXIT
        sandboxrun workspace push $w crates
        sandboxrun run -w $w -r bash -c 'echo "# first" >>api/Cargo.toml; rm picture/Cargo.toml'
        echo '# mine' >>crates/proxy/Cargo.toml; git commit -qam mine; echo '# unsaved' >>crates/storage/Cargo.toml
        sandboxrun run -w $w -r bash -c 'echo "# second" >>api/Cargo.toml; echo new >api/new.txt'

        SANDBOXRUN_TOKEN=$(admin sandboxrun key rotate "$SANDBOXRUN_TOKEN")
        admin kubectl get -n agents sbw/$w -o json >../backup.json
        admin kubectl get -n sandboxrun-system configmap/sandboxrun-key-$ID -o json >>../backup.json
        admin kubectl delete -f ../backup.json >&2
        jq 'del(.status)' ../backup.json | admin kubectl create -f - >&2
        admin kubectl wait -n agents sbw/$w --for=jsonpath='{.status.snapshot}' --timeout=2m >&2
        for _ in {1..100}; do sandboxrun workspace list >/dev/null && break; sleep 0.2; done

        sandboxrun workspace pull $w crates
        git status --short; git log -1 --format=%s
        tail -qn2 crates/api/Cargo.toml; tail -qn1 crates/{proxy,storage}/Cargo.toml crates/api/new.txt"""
    own = {"ADMIN": os.environ["KUBECONFIG"], "ID": env["SANDBOXRUN_TOKEN"].split("_")[1]}
    own |= {"SOURCE": Path(__file__).parents[2], "XDG_STATE_HOME": tmp_path, "GIT_CONFIG_GLOBAL": "/dev/null"}
    assert cluster.sh("bash", "-c", script, env=env | own, cwd=tmp_path).stdout.splitlines() == [
        *[" M crates/api/Cargo.toml", " D crates/picture/Cargo.toml", " M crates/storage/Cargo.toml"],
        *["?? crates/api/new.txt", "mine", "# first", "# second", "# mine", "# unsaved", "new"],
    ]
