"""Fixtures for the tests that need the local cluster."""

import contextlib
import functools
import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest
from sandboxrun import Sandbox

ROOT = Path(__file__).parents[1]
# Time limits are this many times as long. A cluster whose guests are emulated sets it.
SLOWNESS = int(os.environ.get("SANDBOXRUN_SLOWNESS", "1"))


class Cluster:
    def sh(self, *command, check=True, **options):
        # Without this, a stray kubeconfig would have the tests change someone's real cluster.
        assert "SANDBOXRUN_CLUSTER_STATE" in os.environ, "these tests need the local cluster: e2e/cluster exec pytest"
        done = subprocess.run(command, capture_output=True, text=True, timeout=600 * SLOWNESS, **options)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def kubectl(self, line, given=None, check=True):
        return self.sh("kubectl", *line.split(), input=given and json.dumps(given), check=check)

    def get(self, what):
        return json.loads(self.kubectl(f"get {what} -o json").stdout)

    def key(self, *options, account="agent"):
        return self.sh("sandboxrun", "key", "create", "-n", "agents", account, *options).stdout.strip()

    def write_kubeconfig(self, namespace, account, folder):
        """Writes a kubeconfig with the rights of that service account, and returns its path."""
        token = self.kubectl(f"create token {account} -n {namespace} --duration=4h").stdout.strip()
        config = json.loads(self.kubectl("config view --flatten --minify -o json").stdout)
        config["users"][0]["user"] = {"token": token}
        config["contexts"][0]["context"]["namespace"] = namespace

        path = folder / "kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def pods(self):
        return self.get("pods -n sandboxrun-system -l app.kubernetes.io/component=server")["items"]

    def eventually(self, condition, seconds=120):
        deadline = time.monotonic() + seconds * SLOWNESS
        while not (value := condition()):
            assert time.monotonic() < deadline, "gave up waiting"
            time.sleep(0.2)
        return value

    @contextlib.contextmanager
    def policy_like(self, base, warm, **change):
        """Makes a policy that both agents may use and approve under. `warm` gives the size of each runtime's pool."""
        name = f"test-{secrets.token_hex(4)}"
        spec = self.get(f"sandboxpolicy {base}")["spec"] | change
        spec["runtimes"] = [runtime | {"warmPods": warm.get(runtime["name"], 0)} for runtime in spec["runtimes"]]
        policy = {"apiVersion": "sandboxrun.dev/v1alpha1", "kind": "SandboxPolicy", "metadata": {"name": name}}
        rule = {"apiGroups": ["sandboxrun.dev"], "resources": ["sandboxpolicies"], "resourceNames": [name]}
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}}
        self.kubectl("create -f -", policy | {"spec": spec})
        self.kubectl("create -n agents -f -", role | {"rules": [rule | {"verbs": ["use", "approve"]}]})
        accounts = "--serviceaccount=agents:agent --serviceaccount=agents:second"
        self.kubectl(f"create rolebinding {name} -n agents --role={name} {accounts}")
        try:
            yield name
        finally:
            self.kubectl(f"delete -n agents sandboxpolicy/{name} role/{name} rolebinding/{name}")

    def free_port(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            return free.getsockname()[1]

    @contextlib.contextmanager
    def serving(self, port, *command, seconds=120, **options):
        """Runs a local process, and waits until it listens on that port of loopback."""

        def is_listening():
            assert process.poll() is None, f"{command[0]} has ended"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        with subprocess.Popen(command, **options) as process:
            try:
                self.eventually(is_listening, seconds)
                yield
            finally:
                process.terminate()

    def audit(self):
        log = self.kubectl("logs -n sandboxrun-system -l app.kubernetes.io/component=controller --tail=-1").stdout
        return [json.loads(line) for line in log.splitlines() if '"audit":' in line]


@pytest.fixture(scope="session")
def slowness():
    return SLOWNESS


@pytest.fixture(scope="session")
def cluster():
    return Cluster()


@pytest.fixture(scope="session")
def url(cluster):
    address = cluster.get("service -n sandboxrun-system sandboxrun-server")["spec"]["clusterIP"]
    # After a first install, the quota refuses runs until Kubernetes has begun to count them.
    quotas = "quota -n agents"
    cluster.eventually(lambda: all(each.get("status", {}).get("used") for each in cluster.get(quotas)["items"]), 330)
    return f"http://{address}:8080"


@pytest.fixture(scope="session")
def replicas(cluster, url):
    urls = [f"http://{pod['status']['podIP']}:8080" for pod in cluster.pods()]
    assert len(urls) == 2
    return urls


@pytest.fixture
def token(cluster):
    return cluster.key()


@pytest.fixture
def client_of(url):
    def make(token, base=url, **options):
        headers = {"authorization": f"Bearer {token}"}
        return httpx2.Client(base_url=base, headers=headers, timeout=120 * SLOWNESS, **options)

    return make


@pytest.fixture
def api(client_of, token):
    return client_of(token)


@pytest.fixture
def env(url, token):
    """Gives the environment of a user, who has a URL and a key but no kubeconfig."""
    user = {"SANDBOXRUN_URL": url, "SANDBOXRUN_TOKEN": token, "KUBECONFIG": "/nonexistent"}
    return os.environ | user | {"PYTHONPATH": str(ROOT / "sdk/python/src")}


@pytest.fixture(scope="session")
def approval_policy(cluster):
    """A policy whose runs wait, and so cost no pod."""
    with cluster.policy_like("default", {}, approval={"required": True}, storage=None) as name:
        yield name


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_modes"):
        metafunc.parametrize("workspace_mode", ["memory", pytest.param("volume", marks=pytest.mark.long)])


@pytest.fixture
def workspace_mode():
    """Says where the test's policies keep workspaces. The marker `both_modes` gives it each value in turn."""
    return "memory"


@pytest.fixture
def make_policy(cluster, workspace_mode):
    def make(base="default", warm=(), **change):
        if workspace_mode == "volume" and (rules := change.get("workspaces", {})) is not None:
            small = {"maxSize": "256Mi", "maxFiles": 20_000, "volume": {"storageClassName": "workspaces"}}
            change["workspaces"] = small | rules
        return made.enter_context(cluster.policy_like(base, dict(warm), **change))

    with contextlib.ExitStack() as made:
        yield make


@pytest.fixture
def policy_in_mode(make_policy, workspace_mode):
    """Gives the name of a policy that is like `base`, and keeps workspaces as the test's mode says."""
    return functools.cache(lambda base="default": make_policy(base) if workspace_mode == "volume" else base)


@pytest.fixture(scope="session")
def kubeconfig(cluster, url, tmp_path_factory):
    """Gives the kubeconfig of the account `agent`, which has no keys to any bucket."""
    return cluster.write_kubeconfig("agents", "agent", tmp_path_factory.mktemp("agent"))


@pytest.fixture(scope="session")
def certificates(cluster, tmp_path_factory):
    """A folder with tls.crt and tls.key for 127.0.0.1, and their authority's ca.pem."""
    folder = tmp_path_factory.mktemp("tls")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1"
    cluster.sh(*f"{new} -subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign".split(), cwd=folder)
    leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    cluster.sh(*f"{new} -subj /CN=host -keyout tls.key -out tls.crt {leaf}".split(), cwd=folder)
    return folder


@pytest.fixture(scope="session")
def trust(certificates):
    return ssl.create_default_context(cafile=certificates / "ca.pem")


@pytest.fixture(scope="session")
def local_service(cluster, url, certificates, tmp_path_factory):
    """Runs the service as a local process with its own identity and TLS, and gives its URL."""

    @contextlib.contextmanager
    def started(port, *flags):
        path = cluster.write_kubeconfig("sandboxrun-system", "sandboxrun-server", tmp_path_factory.mktemp("service"))

        own = f"https://127.0.0.1:{port}"
        usual = f"--listen=127.0.0.1:{port} --agent=agents/agent --public-url={own} --tls={certificates}".split()
        env = os.environ | {"KUBECONFIG": str(path), "SSL_CERT_FILE": str(certificates / "ca.pem")}
        with cluster.serving(port, "sandboxrun", "serve", *usual, *flags, env=env):
            yield own

    return started


@pytest.fixture(scope="session")
def project(cluster, tmp_path_factory):
    """An empty folder in which the SDK's package is installed, with the examples and the libraries that they use."""
    source = tmp_path_factory.mktemp("source")
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "sdk/typescript", source, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules"))
    (source / "node_modules").symlink_to(os.environ["NODE_PATH"])
    package = cluster.sh("npm", "pack", "--offline", cwd=source).stdout.split()[-1]
    cluster.sh("npm", "install", "--offline", "--no-audit", "--prefix", folder, source / package)
    for library in ("ai", "zod"):
        (folder / "node_modules" / library).symlink_to(Path(os.environ["NODE_PATH"], library))
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copytree(ROOT / "e2e/sdk/node", folder / "tests")
    return folder


@pytest.fixture
def make_workspace(url, token, kubeconfig, policy_in_mode):
    """Makes workspaces through the service, or else with the kubeconfig, and deletes them after the test."""

    def make(policy=None, by_url=True, **defaults):
        policy = policy or policy_in_mode()
        if "timeout" in defaults:
            defaults["timeout"] *= SLOWNESS
        way = {"url": url, "token": token} if by_url else {"kubeconfig": kubeconfig}
        return made.enter_context(Sandbox(policy=policy, **way).create_workspace(**defaults))

    with contextlib.ExitStack() as made:
        yield make


def kubectl(*args, given=None):
    return Cluster().sh("kubectl", *args, input=given and json.dumps(given)).stdout


@dataclass
class Agent:
    """A service account with an agent's rights, in a namespace and under a policy that are both called `name`."""

    name: str
    kubeconfig: Path
    aws: dict

    def runs(self):
        return json.loads(kubectl("get", "sandboxruns", "-n", self.name, "-o", "json"))["items"]

    @contextlib.contextmanager
    def policy_with(self, fields):
        def patch(spec):
            kubectl("patch", "sandboxpolicy", self.name, "--type=merge", "--patch", json.dumps({"spec": spec}))

        patch(fields)
        try:
            yield
        finally:
            patch(dict.fromkeys(fields))

    def wait_for(self, marker, reason):
        """Waits until the one run whose code holds `marker` has that reason, and returns it."""
        deadline = time.monotonic() + 120 * SLOWNESS
        while True:
            runs = [run for run in self.runs() if marker in run["spec"].get("code", "")]
            if runs and runs[0].get("status", {}).get("reason") == reason:
                assert len(runs) == 1
                return runs[0]
            assert time.monotonic() < deadline, runs
            time.sleep(0.3)


@pytest.fixture(scope="session")
def bucket():
    kubectl("get", "--raw=/readyz")
    command = [ROOT / "e2e/local/bucket", "192.0.2.29"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield json.loads(server.stdout.readline())


@pytest.fixture(scope="session")
def agent(cluster, bucket, tmp_path_factory):
    name = f"python-{secrets.token_hex(4)}"
    policy = json.loads(kubectl("get", "sandboxpolicy", "default", "-o", "json"))
    for runtime in policy["spec"]["runtimes"]:
        runtime["warmPods"] = 0
    policy |= {"metadata": {"name": name}, "status": None, "spec": policy["spec"] | {"storage": bucket["storage"]}}
    kubectl("create", "-f", "-", given=policy)
    kubectl("create", "namespace", name)
    kubectl("create", "serviceaccount", "agent", "-n", name)
    rule = {
        "apiGroups": ["sandboxrun.dev"],
        "resources": ["sandboxpolicies"],
        "resourceNames": [name],
        "verbs": ["use"],
    }
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "use"}, "rules": [rule]}
    kubectl("create", "-n", name, "-f", "-", given=role)
    for binding, role in [("agent", "--clusterrole=sandboxrun-agent"), ("use", "--role=use")]:
        kubectl("create", "rolebinding", binding, role, f"--serviceaccount={name}:agent", "-n", name)

    kubeconfig = cluster.write_kubeconfig(name, "agent", tmp_path_factory.mktemp("agent"))
    yield Agent(name, kubeconfig, bucket["env"] | {"AWS_EC2_METADATA_DISABLED": "true"})
    kubectl("delete", f"sandboxpolicy/{name}", f"namespace/{name}", "--wait=false")
