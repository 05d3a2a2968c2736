"""examples/tools, against a PostgreSQL server that the test starts on a Unix socket and that asks for a password."""

import contextlib
import hashlib
import json
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

EXAMPLE = Path(__file__).parents[2] / "examples/tools"
PASSWORD = f"secret-{secrets.token_hex(16)}"
# The search must find this one, which is in the code's own text.
DECOY = f"secret-{secrets.token_hex(16)}"
# It runs after the example's code, and searches by the password's form, since it cannot be given the password.
SEARCH = f"""
import glob, json, os, re
decoy = {DECOY!r}
open("/tmp/decoy", "w").write(decoy)
found = {{"files": set(), "memory": set()}}

def search(place, data):
    found[place].update(each.decode() for each in re.findall(rb"secret-[0-9a-f]{{32}}", data))

paths = glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline")
for top in ("/work", "/tmp", "/home", "/etc", "/run", "/dev/shm"):
    paths += [os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names]
for path in paths:
    if os.path.isfile(path):
        try:
            search("files", open(path, "rb").read())
        except OSError:
            pass

import ctypes
for line in open("/proc/self/maps").read().splitlines():
    span, rights = line.split()[:2]
    start, end = (int(each, 16) for each in span.split("-"))
    # An allocator reserves a gigabyte that it has not used, which under gVisor a read would make real.
    if rights == "rw-p" and end - start < 1 << 28 and line.split()[5:] in ([], ["[heap]"]):
        search("memory", (ctypes.c_char * (end - start)).from_address(start))
print("found", json.dumps({{place: sorted(secrets) for place, secrets in found.items()}}))
"""


@pytest.fixture(scope="module")
def database(cluster):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    assert programs, "this test needs Debian's package postgresql"
    # PostgreSQL refuses to run as root, and no other user can enter pytest's folders.
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, "nobody")
        Path(folder, "password").write_text(PASSWORD)
        as_nobody = {"user": "nobody", "cwd": folder}
        options = ["--auth=scram-sha-256", "--username=agent", "--pwfile=password", "--no-sync", "--locale=C"]
        cluster.sh(programs / "initdb", *options, "--encoding=UTF8", "data", **as_nobody)

        command = [programs / "postgres", "-D", "data", "-k", folder, "-c", "listen_addresses=", "-c", "fsync=off"]
        with subprocess.Popen(command, **as_nobody) as server:
            try:
                cluster.eventually(
                    lambda: cluster.sh(programs / "pg_isready", "-h", folder, check=False).returncode == 0
                )
                url = f"postgresql://agent:{PASSWORD}@/postgres?host={folder}"
                refused = cluster.sh(programs / "psql", url.replace(PASSWORD, DECOY), "-c", "", check=False)
                assert "password authentication failed" in refused.stderr

                cluster.sh(programs / "psql", url, "-v", "ON_ERROR_STOP=1", "-f", EXAMPLE / "orders.sql")
                yield url, int(cluster.sh(programs / "psql", url, "-Atc", "SELECT sum(cents) FROM orders").stdout)
            finally:
                server.terminate()


@contextlib.contextmanager
def recording(cluster, what, file):
    """Writes each state of those objects to the file."""
    with file.open("w") as output, subprocess.Popen(f"kubectl get {what} -w -o json".split(), stdout=output) as watch:
        try:
            yield
        finally:
            watch.terminate()


@pytest.mark.parametrize("policy", ["default", "gvisor"])
def test_code_with_no_network_charts_rows_that_only_the_agent_can_read(cluster, env, database, policy, tmp_path):
    url, cents = database
    shutil.copy(EXAMPLE / "agent.py", tmp_path)
    (tmp_path / "chart.py").write_text((EXAMPLE / "chart.py").read_text() + SEARCH)

    with (
        recording(cluster, "sandboxruns -n agents", tmp_path / "runs"),
        recording(cluster, "pods -A -l sandboxrun.dev/role=sandbox", tmp_path / "pods"),
    ):
        agent_env = env | {"DATABASE_URL": url}
        printed = cluster.sh(sys.executable, "agent.py", policy, cwd=tmp_path, env=agent_env).stdout

    assert f"50,000 orders are worth {cents / 100:,.2f}." in printed
    picture = (tmp_path / "revenue.png").read_bytes()
    assert picture.startswith(b"\x89PNG") and len(picture) > 10_000

    name = re.search(r"^Run (\S+) drew", printed, re.M)[1]
    [run] = [each for each in cluster.get("sandboxruns -n agents")["items"] if name in each["metadata"]["name"]]
    assert "NoIpSockets" in run["status"]["sandbox"]["controls"]
    assert run["status"]["sandbox"]["kernel"] == {"default": "Shared", "gvisor": "Separate"}[policy]

    audit = [entry for entry in cluster.audit() if run["metadata"]["uid"] in entry.values()]
    calls = [(entry["callID"], entry["tool"], entry["argumentsSha256"]) for entry in audit if entry["audit"] == "call"]
    arguments = [b'{"after":%d}' % after for after in range(0, 50_001, 2000)]
    assert calls == [(at, "orders", hashlib.sha256(text).hexdigest()) for at, text in enumerate(arguments, 1)]
    replies = [(entry["callID"], entry["isError"]) for entry in audit if entry["audit"] == "reply"]
    assert replies == [(at, False) for at in range(1, 27)]

    assert json.loads(re.search("^found (.*)", printed, re.M)[1]) == {"files": [DECOY], "memory": [DECOY]}
    runs = (tmp_path / "runs").read_text()
    pods = (tmp_path / "pods").read_text()
    assert DECOY in runs and "valueJSON" in runs and run["metadata"]["uid"] in pods
    assert PASSWORD not in runs + pods + json.dumps(audit) + printed
