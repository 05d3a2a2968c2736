"""The service's long checks, which `e2e/matrix service` runs."""

import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2

METHODS = ("get", "head", "put", "post", "patch", "delete")


def test_a_replica_killed_amid_200_requests_loses_none_and_runs_none_twice(cluster, client_of, token):
    victim = cluster.pods()[0]["status"]["containerStatuses"][0]["containerID"].split("/")[-1]
    api = client_of(token, limits=httpx2.Limits(max_connections=None))
    broken = []

    def ask(number):
        def attempt():
            spec = {"runtime": "bash", "code": f"echo {number}", "startDeadlineSeconds": 900}
            try:
                answer = api.post("/v1/runs", json=spec, headers={"idempotency-key": f"key-{number}"})
            except httpx2.TransportError:
                return broken.append(number)
            return answer.status_code == 200 and answer.json()

        return cluster.eventually(attempt, 900)

    def audited(event):
        return Counter(
            line["uid"] for line in cluster.audit() if line["audit"] == event and token[4:20] in line.get("caller", "")
        )

    with ThreadPoolExecutor(200) as pool:
        answers = pool.map(ask, range(200))
        cluster.eventually(lambda: audited("dispatch"))
        cluster.sh("ctr", "task", "kill", "--signal", "KILL", victim)
        runs = list(answers)
    assert [run["status"].get("stdout") for run in runs] == [f"{number}\n" for number in range(200)]
    assert len(set(broken)) > 20
    assert audited("dispatch") == Counter(run["metadata"]["uid"] for run in runs)


def test_schemathesis_finds_no_server_error_and_no_answer_that_departs_from_the_document(
    cluster, url, api, token, tmp_path
):
    # With a finished run that has a file, the routes that read one are tried on a real answer too.
    api.post("/v1/runs?name=real", json={"runtime": "python", "code": "open('a', 'w').write('1'); print(1); 1 / 0"})
    (tmp_path / "schemathesis.toml").write_text(
        "".join(
            f'[[operations]]\ninclude-operation-id = "{name}"\nparameters = {{"path.name" = "real"}}\n'
            for name in ("getRun", "followRun", "getFile")
        )
    )
    checks = [
        "not_a_server_error",
        "status_code_conformance",
        "content_type_conformance",
        "response_schema_conformance",
        "ignored_auth",
    ]
    command = [os.environ["SCHEMATHESIS"], "run", f"{url}/openapi.json", f"--checks={','.join(checks)}"]
    command += ["--seed=7", "--max-examples=100", "--rate-limit=80/s", "--request-timeout=60"]

    report = cluster.sh(*command, f"--header=Authorization: Bearer {token}", cwd=tmp_path).stdout
    print(report)

    paths = api.get("/openapi.json").json()["paths"]
    operations = [key for path, item in paths.items() if path != "/openapi.json" for key in item if key in METHODS]
    assert re.search(rf"Tested: {len(operations)}\b", report)


def test_the_stores_keys_and_files_outlast_an_upgrade_and_a_restart(cluster, api):
    sha256 = api.put("/v1/files", content=b"kept").json()["sha256"]
    keys = cluster.get("secret -n sandboxrun-system sandboxrun-store")["data"]
    upgrade = "helm upgrade sandboxrun charts/sandboxrun -n sandboxrun-system --reuse-values --force-conflicts --wait"
    cluster.sh(*upgrade.split(), cwd=os.path.join(os.path.dirname(__file__), "../.."))
    cluster.kubectl("rollout restart -n sandboxrun-system statefulset/sandboxrun-store")
    cluster.kubectl("rollout status -n sandboxrun-system statefulset/sandboxrun-store")
    assert cluster.get("secret -n sandboxrun-system sandboxrun-store")["data"] == keys
    spec = {"runtime": "bash", "code": "cat in", "files": [{"path": "in", "sha256": sha256}]}
    assert api.post("/v1/runs?wait=100", json=spec).json()["status"].get("stdout") == "kept"
