"""A workspace keeps to its limits, and withstands hostile trees, planted files and other callers."""

import hashlib
import io
import tarfile
import tempfile
from pathlib import Path

import pytest
from sandboxrun import Sandbox, SandboxError


@pytest.mark.both_modes
def test_a_workspace_past_a_limit_keeps_its_snapshot_and_the_run_names_the_largest(make_policy, make_workspace):
    workspace = make_workspace(
        make_policy(warm={"python": 2}, workspaces={"maxSize": "1Mi", "maxFiles": 2500, "loadedPods": 0})
    )
    before = workspace.files.write("kept", "kept")
    for code, cause, largest in [
        ("os.mkdir('out'); open('out/sparse', 'w').truncate(1 << 40)", "maxSize", ["/work/out", "/work/out/sparse"]),
        ("os.mkdir('many'); [open(f'many/{n}', 'w') for n in range(3000)]", "maxFiles", ["/work/many"]),
        ("[(os.mkdir('d'), os.chdir('d')) for _ in range(3000)]", "4095 bytes", ["/work/d"]),
    ]:
        result = workspace.run(f"import os; os.remove('kept'); {code}")
        assert (result.reason, result.ok, result.snapshot_after) == ("Completed", False, before), result.status
        assert cause in result.not_saved and cause in result.message
        assert [large["path"] for large in result.status["workspace"]["largest"]] == largest
    with pytest.raises(SandboxError, match="maxSize"):
        workspace.files.write("large", bytes(range(256)) * 5000)
    assert (workspace.status["snapshot"], workspace.files.read("kept")) == (before, b"kept")


@pytest.mark.both_modes
def test_what_a_run_plants_runs_only_as_the_next_runs_own_code(cluster, make_policy, make_workspace):
    policy = make_policy(warm={"python": 1})
    workspace = make_workspace(policy)
    other = make_workspace(policy)
    plant = """
import os, site
os.makedirs(site.getusersitepackages())
os.makedirs("/tmp/.sandboxrun/glue", exist_ok=True)
hook = "import os; open('/tmp/ran', 'a').write(os.environ.get('RUN', 'before any run') + ' ')\\n"
for path in (site.getusersitepackages() + "/planted.pth", "sitecustomize.py", "/tmp/.sandboxrun/glue/sitecustomize.py"):
    open(path, "w").write(hook)
open(os.path.expanduser("~/.bashrc"), "w").write("echo bashrc >>/tmp/ran")
os.symlink("/etc/passwd", "link"), os.symlink("/etc", "folder")
"""
    first = workspace.run(plant)
    assert first.ok, first.status
    look = "import os, socket\nprint(os.path.exists('/tmp/ran') and open('/tmp/ran').read())\nsocket.socket()"
    second = workspace.run(look, env={"RUN": "second"})
    assert (second.stdout, second.error.type) == ("second \n", "PermissionError")
    assert set(second.status["sandbox"]["controls"]) >= set(first.status["sandbox"]["controls"])
    assert other.run(look).stdout == "False\n"
    for path in ("link", "folder/passwd", "/etc/passwd", "../etc/passwd", "/tmp/.sandboxrun/glue/sitecustomize.py"):
        for use in (workspace.files.read, lambda path: workspace.files.write(path, "x")):
            with pytest.raises(PermissionError):
                use(path)
    assert "symbolic link" in workspace.run("", files={"folder/x": "x"}).message
    with pytest.raises(OSError, match="may not be used"):
        workspace.files.make_folder("/tmp/.sandboxrun")


@pytest.mark.both_modes
def test_an_export_follows_no_link_and_an_import_stays_in_its_folder(cluster, env, make_workspace, tmp_path):
    workspace = make_workspace()
    outside = tmp_path / "outside"
    outside.mkdir()
    workspace.files.write("way/file", "hostile", mode=0o6777)

    def by_command(to):
        cluster.sh("sandboxrun", "workspace", "pull", workspace.name, to, env=env)

    def by_command_forced(to):
        cluster.sh("sandboxrun", "workspace", "pull", "--force", workspace.name, to, env=env)

    for pull, force in (
        (workspace.files.pull, lambda to: workspace.files.pull(to, force=True)),
        (by_command, by_command_forced),
    ):
        for link, target in (("way", outside), ("way/file", outside / "file")):
            folder = Path(tempfile.mkdtemp(dir=tmp_path))
            (folder / link).parent.mkdir(exist_ok=True)
            (folder / link).symlink_to(target)
            with pytest.raises((SandboxError, AssertionError), match="way"):
                pull(folder)
            force(folder)
            assert ((folder / "way/file").lstat().st_mode, list(outside.iterdir())) == (0o100755, [])
    for members in ([("../tmp/x", None)], [("/tmp/x", None)], [("up", "/tmp"), ("up/x", None)]):
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
            for name, target in members:
                member = tarfile.TarInfo(name)
                member.type, member.linkname = (tarfile.SYMTYPE, target) if target else (tarfile.REGTYPE, "")
                tar.addfile(member)
        with pytest.raises(SandboxError, match=r"leads out|under a link"):
            workspace.files.push(archive)
    assert workspace.files.list("/tmp") == ()


@pytest.mark.both_modes
def test_to_another_caller_a_workspace_and_its_snapshots_do_not_exist(
    cluster, client_of, policy_in_mode, make_workspace
):
    workspace = make_workspace()
    other = client_of(cluster.key())
    snapshot = workspace.files.write("secret", "s")
    policy = {"policyName": policy_in_mode()}
    own = other.post("/v1/workspaces", json=policy).json()["metadata"]["name"]
    base = f"/v1/workspaces/{workspace.name}"
    for method, route in [
        ("GET", ""),
        ("DELETE", ""),
        ("POST", "/fork"),
        ("PUT", "/file?path=x"),
        ("GET", "/file?path=secret"),
        ("GET", "/entries"),
        ("GET", "/archive"),
        ("GET", "/diff"),
        ("GET", "/search?pattern=s"),
        ("PUT", "/restore"),
    ]:
        assert other.request(method, base + route).status_code == 404, route
    assert [each["metadata"]["name"] for each in other.get("/v1/workspaces").json()["items"]] == [own]
    for answer in (
        other.get(f"/v1/workspaces/{own}/file", params={"path": "secret", "snapshot": snapshot}),
        other.post("/v1/workspaces", json=policy | {"from": snapshot}),
        other.put(f"/v1/workspaces/{own}/restore", params={"snapshot": snapshot}),
    ):
        assert "there is no snapshot" in answer.json()["detail"]
    spec = {"runtime": "bash", "code": "cat secret", "workspace": {"name": workspace.name}}
    run = other.post("/v1/runs", json=policy | spec)
    assert "there is no workspace" in run.json()["status"]["message"]
    other.delete(f"/v1/workspaces/{own}")


@pytest.mark.both_modes
def test_a_grant_opens_one_workspace_for_a_while_and_a_write_needs_its_own_name(
    cluster, client_of, kubeconfig, make_workspace
):
    workspace = make_workspace(by_url=False)
    second = make_workspace(by_url=False)
    workspace.files.write("file", "content")
    secret = "s" * 32
    anonymous = client_of("none")
    key = "grant.sandboxrun.dev/" + hashlib.sha256(secret.encode()).hexdigest()[:32]

    def status(name, offset):
        until = cluster.sh("date", "-u", "-d", offset, "+%FT%TZ").stdout.strip()
        cluster.kubectl(f"annotate --overwrite -n agents sbw/{workspace.name} {key}={until}")
        return anonymous.get(
            f"/v1/workspaces/{name}/file?path=file", headers={"sandboxrun-grant": f"agents/{secret}"}
        ).status_code

    asked = [
        (workspace.name, "5 min"),
        (second.name, "5 min"),
        (workspace.name, "1 min ago"),
        (workspace.name, "1 day"),
    ]
    assert [status(*each) for each in asked] == [200, 401, 401, 401]

    def as_agent(line):
        return cluster.sh("kubectl", "--kubeconfig", kubeconfig, *line.split(), check=False).stderr

    write = f'{{"spec":{{"writes":[{{"staged":"sha256:{"0" * 64}","requester":"someone"}}]}}}}'
    assert "must be the caller" in as_agent(f"patch sbw/{workspace.name} --type=merge -p {write}")
    assert "forbidden" in as_agent(f"patch sbw/{workspace.name} --subresource=status --type=merge -p {{}}")
    assert "only the HTTP service" in as_agent(f"annotate sbw/{workspace.name} sandboxrun.dev/caller=key:x")
    assert "cannot change" in as_agent(
        f'patch sbw/{workspace.name} --type=merge -p {{"spec":{{"policyName":"gvisor"}}}}'
    )
    with pytest.raises(SandboxError, match="may not use"):
        Sandbox(kubeconfig=kubeconfig, policy="ungranted").create_workspace()


@pytest.mark.parametrize("by_url", [True, False])
def test_a_policy_without_storage_or_workspaces_refuses_with_the_remedy(api, make_policy, make_workspace, by_url):
    for change, remedy in [({"storage": None}, "store.enabled"), ({"workspaces": None}, "add `workspaces: {}`")]:
        policy = make_policy(**change)
        with pytest.raises(SandboxError, match=remedy.replace("{", r"\{")):
            make_workspace(policy, by_url)
        run = api.post(
            "/v1/runs", json={"runtime": "bash", "code": "", "policyName": policy, "workspace": {"name": "w"}}
        )
        assert (run.json()["status"]["reason"], remedy in run.json()["status"]["message"]) == ("Denied", True)


def test_loaded_pods_are_bounded_by_the_policy_and_serve_only_their_workspace(cluster, make_policy, make_workspace):
    policy = make_policy(workspaces={"loadedPods": 1})

    def waiting():
        pods = [
            pod["metadata"]
            for pod in cluster.get("pods -n sandboxrun-pods")["items"]
            if "deletionTimestamp" not in pod["metadata"]
        ]
        notes = {pod["name"]: pod.get("annotations", {}) for pod in pods}
        return [
            name
            for name, own in notes.items()
            if own.get("sandboxrun.dev/policy") == policy and "sandboxrun.dev/claim" not in own
        ]

    first = make_workspace(policy, runtime="bash")
    second = make_workspace(policy, runtime="bash")
    first.run("echo first >name")
    (of_first,) = cluster.eventually(waiting)
    assert second.run("ls; echo second >name").stdout == ""
    (of_second,) = cluster.eventually(lambda: of_first not in (now := waiting()) and now)
    again = second.run("cat name")
    assert (again.stdout, again.status["sandbox"]["pod"], again.status["sandbox"]["warm"]) == (
        "second\n",
        of_second,
        True,
    )
