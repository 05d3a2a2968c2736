"""Labels, lists and own images, from the command line by URL and by kubeconfig, and over plain HTTP."""

import json
import os
import secrets

import pytest
from mcp import Client, StdioServerParameters

IMAGE = "localhost/sandboxrun/tasks/example:dev"


@pytest.fixture(params=["url", "kubeconfig"])
def cli(request, cluster, env, kubeconfig, tmp_path):
    variables = env if request.param == "url" else os.environ | {"KUBECONFIG": str(kubeconfig)}
    variables = variables | {"XDG_STATE_HOME": str(tmp_path / "state")}
    return lambda *args, **options: cluster.sh("sandboxrun", *args, env=variables, cwd=tmp_path, **options)


@pytest.fixture
def suite(cluster):
    """Gives a label of the test's own, and deletes what has it."""
    label = f"suite={secrets.token_hex(4)}"
    yield label
    cluster.kubectl(f"delete sandboxruns,sandboxworkspaces -n agents -l {label} --wait=false")


def test_list_selects_by_label_and_time_and_ends_with_totals(cli, suite, make_policy):
    policy = make_policy(warm={"bash": 1}, prices={"perRun": "0.25"})
    workspace = cli("workspace", "create", "-p", policy, "--label", suite).stdout.strip()
    cli("run", "-r", "bash", "-w", workspace, "--label", suite, "--label", "try=1", "-c", "echo \x1b[2J\necho")
    cli("run", "-r", "none", "--label", suite, "-c", "", check=False)

    _, ran, _, totals = cli("list", "-l", f"{suite},try in (1,2)", "--since", "1h").stdout.splitlines()
    assert workspace in ran and ran.endswith(r"0.25  echo \x1b[2J\necho")
    assert totals.startswith("Total: 1 run, 1 Succeeded, time ") and totals.endswith(", cost 0.25")
    assert "Total: 2 runs, 1 Failed, 1 Succeeded" in cli("list", "--selector", suite).stdout
    assert cli("list", "-l", suite, "--since", "2999-01-01T00:00:00Z", "-o", "json").stdout == ""

    fork = cli("workspace", "fork", workspace, "--label", f"{suite},fork=").stdout.strip()
    forks = json.loads(cli("workspace", "list", "-l", f"{suite},fork", "-o", "json").stdout)
    assert [each["metadata"]["name"] for each in forks] == [fork]

    for args, words in [
        (("run", "-c", "", "--label", "sandboxrun.dev/owner=a"), "only sandboxrun may use"),
        (("list", "-l", "a in b"), "expected: '('"),
    ]:
        refused = cli(*args, check=False)
        assert (refused.returncode, words in refused.stderr) == (125, True), refused.stderr


@pytest.mark.long
def test_list_reads_every_page(cli, suite):
    lines = '{"runtime": "none", "code": ""}\n' * 120
    cli("batch", "--label", suite, input=lines, check=False)
    assert cli("list", "-l", suite).stdout.splitlines()[-1].startswith("Total: 120 runs, 120 Failed")


def test_a_selector_finds_only_the_callers_own_and_no_caller_sets_the_projects_labels(cluster, api, client_of, suite):
    denied = {"runtime": "none", "code": ""}
    made = api.post("/v1/runs", params={"labels": suite}, json=denied).json()
    assert made["metadata"]["labels"] == dict([suite.split("=")])

    tag = made["metadata"]["name"].rsplit("-", 1)[1]
    for selector in (suite, f"sandboxrun.dev/owner={tag}"):
        for client, count in [(api, 1), (client_of(cluster.key()), 0)]:
            assert len(client.get("/v1/runs", params={"labelSelector": selector}).json()["items"]) == count

    for answer, field in [
        (api.post("/v1/runs?labels=sandboxrun.dev/owner=a", json=denied), "labels"),
        (api.post("/v1/workspaces?labels=a"), "labels"),
        (api.get("/v1/workspaces?labelSelector=a in b"), "labelSelector"),
        (api.post("/v1/runs", json={"code": ""}), "runtime"),
        (api.post("/v1/runs", json={"code": "", "image": "A b"}), "image"),
        (api.post("/v1/workspaces", json={"image": IMAGE, "folders": ["/etc"]}), "folders"),
    ]:
        assert (answer.status_code, answer.json()["field"]) == (422, field), answer.text


@pytest.mark.long
def test_a_run_a_workspace_and_its_fork_get_their_image_with_no_runtime_named(cli, suite):
    assert cli("run", "--image", IMAGE, "-c", "echo $TASK $PWD").stdout == "example /testbed\n"
    denied = cli("run", "--image", "localhost/other:1", "-c", "", "-o", "json", check=False)
    assert (denied.returncode, json.loads(denied.stdout)["status"]["cause"]["code"]) == (126, "ImageNotAllowed")

    workspace = cli("workspace", "create", "--image", IMAGE, "--folder", "/testbed", "--label", suite).stdout.strip()
    cli("run", "-w", workspace, "-c", "echo $TASK >kept")
    fork = cli("workspace", "fork", workspace, "--label", suite).stdout.strip()
    assert cli("run", "-w", fork, "-c", "cat /testbed/kept").stdout == "example\n"

    refused = cli("workspace", "create", "--image", "localhost/other:1", "--label", suite, check=False)
    assert (refused.returncode, "does not allow the image" in refused.stderr) == (125, True), refused.stderr
    assert cli("workspace", "list", "-l", suite).stdout.count(IMAGE) == 2
    assert "localhost/other" not in cli("workspace", "list", "-l", suite).stdout


@pytest.mark.long
async def test_http_and_mcp_choose_the_runtime_for_a_workspaces_image(api, env, suite):
    made = api.post(f"/v1/workspaces?name=task&labels={suite}", json={"image": IMAGE, "folders": ["/testbed"]})
    assert made.status_code == 200, made.text
    run = api.post("/v1/runs", json={"code": "echo $TASK", "workspace": {"name": "task"}}).json()
    assert (run["spec"]["runtime"], run["status"]["stdout"]) == ("task", "example\n")

    server = StdioServerParameters(command="sandboxrun", args=["mcp", "-w", "task", "--label", suite], env=env)
    async with Client(server) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        reply = await client.call_tool("run_command", {"command": "pwd"})
    assert reply.structured_content["untrusted"]["stdout"] == "/testbed\n"
    assert "/testbed" in tools["run_command"].description and "task" not in tools["run_code"].description
    assert not any({"image", "tools"} & set(tool.input_schema["properties"]) for tool in tools.values())
    assert len(api.get("/v1/runs", params={"labelSelector": suite}).json()["items"]) == 1


@pytest.mark.long
def test_a_push_that_is_too_large_to_buffer_arrives_whole(cli, suite, tmp_path):
    text = secrets.token_hex(6 << 20)
    (tmp_path / "large").write_text(text)
    workspace = cli("workspace", "create", "--label", suite).stdout.strip()
    cli("workspace", "push", workspace, "large")
    assert cli("workspace", "cat", workspace, "large").stdout == text


@pytest.mark.long
def test_doctor_proves_a_volume_and_names_a_missing_class(cluster, make_policy):
    def checks(policy):
        done = cluster.sh("sandboxrun", "doctor", "-n", "agents", "-p", policy, "-o", "json", check=False)
        return {check["name"].removeprefix(f"{policy}: "): check for check in json.loads(done.stdout)["checks"]}

    spec = cluster.get("sandboxpolicy volumes")["spec"]
    runtimes = [runtime for runtime in spec["runtimes"] if runtime["name"] in ("bash", "task")]
    healthy = checks(make_policy("volumes", runtimes=runtimes, networkModes=["None"]))
    assert [healthy[name]["verdict"] for name in ("StorageClass", "volume")] == ["pass", "pass"], healthy
    assert "workspaces" not in healthy
    assert "/doctor-" not in cluster.kubectl("get sandboxworkspaces -n agents -o name").stdout

    absent = spec["workspaces"] | {"volume": {"storageClassName": "absent"}}
    faulty = checks(make_policy("volumes", runtimes=runtimes, networkModes=["None"], workspaces=absent))
    assert 'no StorageClass "absent"' in faulty["StorageClass"]["detail"] and "volume" not in faulty


@pytest.mark.long
def test_an_approver_is_shown_the_image_that_the_workspace_pinned(cluster, env, suite, make_policy):
    policy = make_policy(approval={"required": True})
    create = ["workspace", "create", "-p", policy, "--image", IMAGE, "--label", suite]
    workspace = cluster.sh("sandboxrun", *create, env=env).stdout.strip()
    cluster.sh("sandboxrun", "run", "-d", "-w", workspace, "--label", suite, "-c", "", env=env)

    def waiting():
        [run] = cluster.get(f"sandboxruns -n agents -l {suite}")["items"]
        return run.get("status", {}).get("reason") == "AwaitingApproval" and run["metadata"]["name"]

    shown = cluster.sh("sandboxrun", "approve", "-n", "agents", cluster.eventually(waiting), input="n", check=False)
    assert f"workspace's image: {IMAGE}" in shown.stdout and "WARNING: the workspace's image" in shown.stdout, shown
