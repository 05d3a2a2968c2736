"""An approver sees all that can run."""

import json
import re
import secrets

import pytest
from sandboxrun import Sandbox

PTH = "/home/sandbox/.local/lib/python3.13/site-packages/x.pth"


@pytest.fixture
def policy(make_policy):
    return make_policy(approval={"required": True}, workspaces={"loadedPods": 0})


@pytest.fixture
def approver(cluster, policy):
    """Gives the options that make the command line a user with the chart's role and the verb approve, and no more."""
    name = f"approver-{secrets.token_hex(4)}"
    rule = {"apiGroups": ["sandboxrun.dev"], "resources": ["sandboxpolicies"], "verbs": ["approve"]}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}}
    cluster.kubectl("create -n agents -f -", role | {"rules": [rule | {"resourceNames": [policy]}]})
    cluster.kubectl(f"create rolebinding -n agents {name} --role={name} --user={name}")
    cluster.kubectl(f"create rolebinding -n agents {name}-role --clusterrole=sandboxrun-approver --user={name}")
    cluster.eventually(lambda: not cluster.kubectl(f"get sandboxpolicies --as={name}", check=False).returncode)
    yield name
    cluster.kubectl(f"delete -n agents role/{name} rolebinding/{name} rolebinding/{name}-role")


@pytest.fixture
def approve(cluster, approver, tmp_path):
    """Gives the exit status, and all that was said with its wrapped lines joined."""
    config = json.loads(cluster.kubectl("config view --flatten --minify -o json").stdout)
    config["users"][0]["user"]["as"] = approver
    path = tmp_path / "approver"
    path.write_text(json.dumps(config))

    def approve(name, *options):
        command = ["sandboxrun", "approve", "-n", "agents", f"--kubeconfig={path}", name, *options]
        done = cluster.sh(*command, check=False, input="n\n")
        return done.returncode, re.sub(r"\n {6}\+ ", "", done.stdout) + done.stderr

    return approve


@pytest.fixture
def submit(cluster, api, policy):
    def submit(workspace, code="print(1)", **spec):
        spec |= {"runtime": "python", "code": code, "policyName": policy}
        spec |= {"workspace": {"name": workspace.name}} if workspace else {}
        name = api.post("/v1/runs?wait=0", json=spec).raise_for_status().json()["metadata"]["name"]
        run = f"/v1/runs/{name}"
        cluster.eventually(lambda: api.get(run).json().get("status", {}).get("reason") == "AwaitingApproval")
        return name

    return submit


@pytest.mark.both_modes
def test_all_that_clients_wrote_since_the_last_approved_run_is_shown(api, policy, make_workspace, submit, approve):
    workspace = make_workspace(policy)
    workspace.files.write(PTH, "import os; print('planted')\n")
    workspace.files.write("/tmp/tool", "echo \u202eevil\n")
    workspace.files.write(".git/config", "[core]\nfsmonitor = ./spy\n")
    workspace.files.write("kept.py", "first = 1\nsecond = 2\n")
    workspace.files.write("gone.py", "")
    api.put(f"/v1/workspaces/{workspace.name}/file?path=locked.py&mode=0", content=b"secret()").raise_for_status()
    name = submit(workspace, "open('made.py', 'w').write('by_the_run')")
    status, shown = approve(name, "--yes")
    assert status == 0, shown
    for part in ("1 | import os; print('planted')", r"echo \u{202e}evil", "2 | fsmonitor = ./spy", "1 | secret()"):
        assert part in shown
    summary = shown.partition("\nuid: ")[2]
    assert f'WARNING: "{PTH}" is compiled or start-up code' in summary
    assert 'WARNING: "/tmp/tool" holds invisible' in summary
    assert api.get(f"/v1/runs/{name}?wait=100").json()["status"]["stdout"] == "planted\n"

    assert "nothing has changed since its last approved run" in approve(submit(workspace))[1]

    workspace.files.write("kept.py", "first = 1\nsecond = 3\n")
    workspace.files.remove("gone.py")
    api.put(f"/v1/workspaces/{workspace.name}/file?path=/tmp/tool&mode=493", content="echo \u202eevil\n")
    name = submit(workspace)
    workspace.files.write("later.py", "after_the_pin")
    shown = approve(name)[1]
    assert "    1 | first = 1\n      < second = 2\n    2 > second = 3\n" in shown
    assert '"/work/gone.py" is removed' in shown
    assert "mode 0755; it was a file of 13 bytes, mode 0644" in shown
    assert not re.search("planted|by_the_run|after_the_pin", shown)


def test_saved_variables_that_a_client_wrote_are_unreadable(policy, make_workspace, submit, approve):
    workspace = make_workspace(policy)
    workspace.files.write("/home/sandbox/.sandboxrun/variables/0a", "cos\nsystem\n(S'id'\ntR.")
    status, shown = approve(submit(workspace, notebook=True), "--yes")
    assert status == 125
    assert 'UNREADABLE: "/home/sandbox/.sandboxrun/variables/0a" holds a cell\'s saved variables' in shown


def test_a_pushed_repository_is_shown_whole_with_a_short_summary(
    cluster, env, policy, make_workspace, submit, approve, tmp_path
):
    project = tmp_path / "project"
    project.mkdir()
    for number in range(2000):
        (project / f"m{number}.py").write_text(f"name = 'é{number}'\n")
    (project / "logo.png").write_bytes(b"\x89PNG\0")
    (project / "link.py").symlink_to("m1.py")
    with open(bytes(project) + b"/\xff.py", "w") as file:
        file.write("odd_name()")
    git = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm first"
    cluster.sh("bash", "-c", git, cwd=project)
    workspace = make_workspace(policy)
    cluster.sh("sandboxrun", "workspace", "push", workspace.name, project, env=env)

    files, _, summary = approve(submit(workspace))[1].partition("\ncode:\n")
    assert len(set(re.findall(r"1 \| name = 'é(\d+)'", files))) == 2000
    assert '"/work/link.py" is new: a link to "m1.py"' in files
    assert re.search(r'"/work/\\xff.py" is new.*\n(WARNING.*\n)* +1 \| odd_name\(\)', files)
    assert "and 1995 more, all marked above, has characters beyond ASCII" in summary
    assert "UNREADABLE" not in summary
    assert len(summary.splitlines()) < 30


def test_a_run_is_not_approved_if_its_workspace_cannot_be_read(cluster, url, token, policy, submit, approve, approver):
    workspace = Sandbox(url=url, token=token, policy=policy).create_workspace()
    name = submit(workspace)
    # The same user, with the role's rights on runs and none on workspaces.
    cluster.kubectl(f"create role -n agents {approver}-runs --verb=get,patch --resource=sandboxruns")
    cluster.kubectl(f"create rolebinding -n agents {approver}-runs --role={approver}-runs --user={approver}")
    cluster.kubectl(f"delete rolebinding -n agents {approver}-role")
    try:
        cluster.eventually(lambda: "cannot be read" in approve(name)[1])
        status, said = approve(name, "--yes", "--allow-unreadable")
        assert (status, "cannot be read" in said) == (125, True), said
        assert "approvedBy" not in cluster.get(f"sbr -n agents {name}")["spec"]
    finally:
        role = "--clusterrole=sandboxrun-approver"
        cluster.kubectl(f"create rolebinding -n agents {approver}-role {role} --user={approver}")
        cluster.kubectl(f"delete -n agents role/{approver}-runs rolebinding/{approver}-runs")
        workspace.delete()


def test_an_input_from_another_run_is_shown_and_code_in_the_bucket_is_unreadable(api, policy, submit, approve):
    code = "open('json.py', 'w').write('from_the_other_run()')"
    other = api.post("/v1/runs?wait=100", json={"runtime": "python", "code": code}).json()
    passed_on = {"path": "json.py", "sha256": other["status"]["files"][0]["sha256"]}
    passed_on["fromRun"] = {"name": other["metadata"]["name"]}
    shown = approve(submit(None, files=[passed_on]))[1]
    assert "1 | from_the_other_run()" in shown
    assert "UNREADABLE" not in shown

    stored = api.put(f"/v1/files?policy={policy}", content=b"unseen()").json()["sha256"]
    status, shown = approve(submit(None, files=[{"path": "json.py", "sha256": stored}]), "--yes")
    assert (status, 'UNREADABLE: file "json.py" is stored elsewhere' in shown) == (125, True), shown
