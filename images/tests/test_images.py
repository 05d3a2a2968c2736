"""The images and their way to a registry. Run inside the local cluster: e2e/cluster exec pytest images"""

import json
import os
import re
import socket
import subprocess
import time
import uuid
from pathlib import Path

import pytest

IMAGES = Path(__file__).parent.parent

EVERY_RUNTIME = """
trap '[ $? = 0 ] || cat /tmp/trace' EXIT
exec 2>/tmp/trace
set -ex
test "$(id -un):$(id -u):$(id -g)" = sandbox:65532:65532
test -x /sandboxrun/supervisor -a -d /work -a -d /home/sandbox -a -s /etc/ssl/certs/ca-certificates.crt
test "$(stat -c %u:%a /sandboxrun/closed)" = 0:700
test -e /usr/share/sandboxrun/packages.txt -a -e /usr/lib/*/libstdc++.so.6
test -z "$(find /usr -perm /6000 -type f)"
"""

# Each prints 42, by way of what its image promises.
PROGRAMS = {
    "bash": "ps -e >/dev/null; curl -V >/dev/null; echo '[6,7]' | jq '.[]' | xargs | awk '{print $1 * $2}'",
    "python": """
        grep -q ^requests== /usr/share/sandboxrun/packages.txt
        python3 -v -c 'import pip, pytest, requests' 2>/tmp/imports
        test "$(grep -c 'code object from .*[.]py$' /tmp/imports)" = 0
        python3 -c 'import os; print(42 if os.process_cpu_count() else 0)'
    """,
    "python-data": """
        export HOME=/tmp/home OPENBLAS_NUM_THREADS=1
        cp -Rp /usr/share/sandboxrun/home $HOME
        touch /tmp/copied
        python3 -v -c 'import matplotlib.pyplot, openpyxl, pandas, pyarrow, scipy.stats' 2>/tmp/imports
        test "$(grep -c 'code object from .*[.]py$' /tmp/imports)" = 0
        test -z "$(find $HOME -name 'fontlist*' -newer /tmp/copied)"
        python3 -c 'import numpy; print(numpy.prod([6, 7]))'
    """,
    "dev": """
        git --version >/dev/null; make -v >/dev/null; rg -V >/dev/null; npm -v >/dev/null; cc -v
        python3 -c 'import ensurepip'
        echo 'export enum N { Six = 6 }' >/tmp/n.ts
        echo 'import { N } from "./n"; const n: number = N.Six * 7; console.log(n)' >/tmp/a.ts
        node /tmp/a.ts
    """,
    "node": "node -p '6 * 7'",
    "c": """
        printf '#include <math.h>\\n#include <stdio.h>\\n#include <stdlib.h>\\n' >/tmp/a.c
        echo 'int main(int n, char **a) { printf("%g\\\\n", sqrt(atof(a[1]))); }' >>/tmp/a.c
        run-c /tmp/a.c 1764
    """,
}


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def eventually(condition):
    deadline = time.monotonic() + 180
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.5)
    return value


@pytest.fixture(autouse=True, scope="module")
def local_cluster():
    assert "SANDBOXRUN_CLUSTER_STATE" in os.environ, "run this through e2e/cluster exec"


def pod_log(image, *args):
    name = f"image-{uuid.uuid4().hex[:8]}"
    output("kubectl", "run", name, "--restart=Never", f"--image={image}", "--", *args)
    try:
        phase = ("kubectl", "get", "pod", name, "-o", "jsonpath={.status.phase}")
        eventually(lambda: output(*phase) in ("Succeeded", "Failed"))
        log = output("kubectl", "logs", name)
        assert output(*phase) == "Succeeded", log
        return log
    finally:
        output("kubectl", "delete", "pod", name, "--wait=false")


@pytest.mark.parametrize("runtime", PROGRAMS)
def test_runtime_image_has_what_ordinary_programs_need(runtime):
    assert pod_log(f"localhost/sandboxrun/{runtime}:dev", "sh", "-c", EVERY_RUNTIME + PROGRAMS[runtime]) == "42\n"


def test_dockerfile_installs_each_image_on_the_parent_that_the_daemonless_build_uses():
    stages = re.findall(r"^FROM (\S+) AS \S+\nRUN .*/install (\S+)$", (IMAGES.parent / "Dockerfile").read_text(), re.M)
    parents = {name: re.sub("-root$|:.*", "", parent) for parent, name in stages}
    built = {file.parent.name: file.read_text().strip() for file in IMAGES.glob("*/parent")}
    # Only the local cluster has this image.
    del built["task-example"]
    assert parents == built


@pytest.fixture
def registry(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    config = tmp_path / "registry.json"
    config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": f"{host}:{port}"}}))

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex((host, port)) == 0

    with (
        (tmp_path / "registry.log").open("w") as log,
        subprocess.Popen(["docker-registry", "serve", config], stdout=log, stderr=log) as server,
    ):
        try:
            eventually(listening)
            yield f"{host}:{port}"
        finally:
            server.kill()


@pytest.mark.long
def test_pushed_images_are_pulled_by_digest_and_run(registry, tmp_path):
    settings = {**os.environ, "SANDBOXRUN_IMAGES": "bash", "SANDBOXRUN_PROFILE": "dev"}
    operator, bash = output(IMAGES / "push", f"{registry}/team", "--dest-tls-verify=false", env=settings).split()
    assert operator.startswith(f"{registry}/team/operator@sha256:")

    # The node has these layers already and would not fetch them. skopeo fetches each one and checks its digest.
    output("skopeo", "copy", "--src-tls-verify=false", f"docker://{bash}", f"dir:{tmp_path / 'pulled'}")
    assert pod_log(operator, "--version").startswith("sandboxrun ")
    assert pod_log(bash, "jq", "-n", "6 * 7") == "42\n"


@pytest.mark.parametrize("name", ["team", "http://localhost:1", "localhost:1/Team", "localhost:1/a b"])
def test_push_refuses_what_is_not_a_registry(name):
    done = subprocess.run([IMAGES / "push", name], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    assert "must be a host" in done.stderr
