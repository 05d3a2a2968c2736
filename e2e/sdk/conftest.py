"""One set of scenarios runs through each SDK, against the real service and by way of a gateway that can fail."""

import http.server
import json
import os
import re
import secrets
import ssl
import subprocess
import threading
import time
import types
import warnings
from base64 import b64decode
from pathlib import Path

import httpx2
import pytest
import sandboxrun.retry
from sandboxrun import NoWorkspace, PullConflict, Sandbox, SandboxError, WorkspaceWarning

PER_HOP = ("connection", "transfer-encoding", "host")


class Gateway(http.server.ThreadingHTTPServer):
    """Passes requests on to `target`, and fails each request that `fail` has named once."""

    def __init__(self, target, verify=True):
        super().__init__(("127.0.0.1", 0), Relay)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.client = httpx2.Client(base_url=target, verify=verify, timeout=120)
        self.faults = []
        self.paths = []

    def fail(self, request, how, meanwhile=lambda: None):
        """`request` is a pattern for the method and the path, and `how` is a method of `Relay`."""
        self.faults.append((request, how, meanwhile))

    def handle_error(self, *_):
        """A client may hang up, as when it has seen a run's end."""


class Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.paths.append(self.path.partition("?")[0])
        faults = self.server.faults
        fault = next((each for each in faults if re.search(each[0], f"{self.command} {self.path}")), None)
        if not fault:
            return self.pass_on()
        faults.remove(fault)
        self.close_connection = True
        getattr(self, fault[1])(fault[2])

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = relay

    def upstream(self):
        headers = {name: value for name, value in self.headers.items() if name.lower() not in PER_HOP}
        return self.server.client.stream(self.command, self.path, headers=headers, content=self.body)

    def begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            if name not in PER_HOP:
                self.send_header(name, value)
        # With no length, the end of the connection is the end of the body, as in HTTP/1.0.
        if "content-length" not in headers:
            self.send_header("connection", "close")
        self.end_headers()

    def pass_on(self):
        with self.upstream() as answer:
            self.begin(answer.status_code, answer.headers)
            for chunk in answer.iter_raw():
                self.wfile.write(chunk)

    def lose(self, meanwhile):
        with self.upstream() as answer:
            answer.read()
        meanwhile()

    def cut(self, meanwhile):
        with self.upstream() as answer:
            body = b"".join(answer.iter_raw())
        meanwhile()
        self.begin(answer.status_code, answer.headers)
        # A long answer is cut where an archive's block ends.
        self.wfile.write(body[: len(body) // 1024 * 512 or len(body) // 2])

    def cut_after_call(self, _):
        with self.upstream() as answer:
            self.begin(answer.status_code, answer.headers)
            for chunk in answer.iter_raw():
                self.wfile.write(chunk)
                if b"argumentsJSON" in chunk:
                    return

    def hang_up(self, _):
        pass

    def forbidden(self, _):
        self.begin(403, {})

    def busy(self, meanwhile):
        meanwhile()
        self.begin(503, {"retry-after": "1"})

    def not_found(self, _):
        self.begin(404, {})
        self.wfile.write(b"there is no workspace here, nor any other page")

    def too_large(self, _):
        self.begin(413, {"content-type": "text/html"})

    def log_message(self, *_):
        pass


class Python:
    """Each call takes a workspace's name first. node/driver.mjs has the same ones."""

    def __init__(self, **way):
        self.sandbox = Sandbox(**way, labels={"client": "test"})
        self.notes = []

    def __getattr__(self, call):
        def noted(name, /, *args, **options):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                value = getattr(Python, f"_{call}")(self, self.sandbox.workspace(name), *args, **options)
            self.notes += [str(each.message) for each in caught if each.category is WorkspaceWarning]
            return value

        return noted

    def _create(self, workspace):
        return self.sandbox.create_workspace(workspace.name).name

    def _fork(self, workspace, **options):
        return workspace.fork(**options).name

    def _delete(self, workspace):
        workspace.delete()

    def _write(self, workspace, path, content):
        return workspace.files.write(path, content)

    def _remove(self, workspace, path):
        return workspace.files.remove(path)

    def _read(self, workspace, path):
        return workspace.files.read(path).decode("latin1")

    def _list(self, workspace):
        return [entry.path for entry in workspace.files.list()]

    def _diff(self, workspace):
        return workspace.files.diff().decode("latin1")

    def _archive(self, workspace, file, **options):
        with open(file, "wb") as opened:
            workspace.files.pull(opened, **options)

    def _push(self, workspace, folder, **options):
        return list(workspace.files.push(folder, **options).left_out)

    def _pull(self, workspace, folder, **options):
        pulled = workspace.files.pull(folder, **options)
        return {"written": list(pulled.written), "deleted": list(pulled.deleted), "held_back": pulled.held_back}

    def _run(self, workspace, code, **options):
        shown = []
        result = workspace.run(code, runtime="bash", on_stdout=shown.append, **options)
        files = {path: len(file.read()) for path, file in result.files.items()}
        return {"stdout": result.stdout, "shown": "".join(shown), "files": files}

    def _run_with_tools(self, _workspace, code):
        noted = []
        tools = {
            "note": lambda value: noted.append(value) or value,
            "repeat": lambda text, count: text * count,
            "crash": lambda: {}["the agent's secret"],
        }
        result = self.sandbox.run(code, tools=tools)
        return {"stdout": result.stdout + result.stderr, "noted": [each for each in noted if isinstance(each, int)]}

    def _create_with_image(self, workspace, **options):
        made = self.sandbox.create_workspace(workspace.name, **options)
        return made.run("pwd").stdout

    def _script(self, workspace, code, **options):
        result = (workspace if workspace.name else self.sandbox).run(code, **options)
        return {"reason": result.reason, "stdout": result.stdout + result.stderr}


class TypeScript:
    """It raises Python's exception for each of the SDK's errors."""

    def __init__(self, driver):
        self.driver = driver
        self.notes = []

    def __getattr__(self, call):
        def sent(*args, **options):
            print(json.dumps([call, *args, options], default=str), file=self.driver.stdin, flush=True)
            outcome = json.loads(self.driver.stdout.readline())
            self.notes += outcome["notes"]
            match outcome.get("error"):
                case None:
                    return outcome.get("value")
                case {"name": "PullConflict", "paths": paths}:
                    raise PullConflict(paths)
                case {"name": "SandboxError", "field": "workspace", "message": message}:
                    raise NoWorkspace(message)
                case {"name": "SandboxError", "message": message}:
                    raise SandboxError(message)
                case error:
                    raise AssertionError(error["message"])

        return sent


@pytest.fixture(params=["python", "kubeconfig", "typescript"])
def way(request):
    return request.param


@pytest.fixture(scope="package")
def token(cluster):
    return cluster.key()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Git's settings and the records of pulls are the test's own."""
    (folder := tmp_path / "home").mkdir()
    (folder / ".gitconfig").write_text("[user]\nname = A\nemail = a@example.com\n[init]\ndefaultBranch = main\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(folder / ".gitconfig"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder))
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    return folder


@pytest.fixture
def clock_ahead(home, monkeypatch):
    """A file with the seconds by which the clock of the SDK's retries is ahead."""
    (file := home / "clock").write_text("0")
    clock = types.SimpleNamespace(sleep=time.sleep, monotonic=lambda: time.monotonic() + int(file.read_text()))
    monkeypatch.setattr(sandboxrun.retry, "time", clock)
    return file


@pytest.fixture
def gateway(way, url, kubeconfig):
    if way == "kubeconfig":
        api = json.loads(kubeconfig.read_text())["clusters"][0]["cluster"]
        authority = b64decode(api["certificate-authority-data"]).decode()
        server = Gateway(api["server"], ssl.create_default_context(cadata=authority))
    else:
        server = Gateway(url)
    # The client stays open. A handler that still relays a watch would read from its closed descriptor's next user.
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()
    assert not server.faults, "the client sent no such request"


@pytest.fixture
def policy():
    return "default"


@pytest.fixture
def sdk(request, way, gateway, token, kubeconfig, home, clock_ahead, policy):
    """The client under test."""
    if way == "python":
        yield Python(url=gateway.url, token=token, policy=policy)
    elif way == "kubeconfig":
        config = json.loads(kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": gateway.url}
        (home / "kubeconfig").write_text(json.dumps(config))
        yield Python(kubeconfig=home / "kubeconfig", policy=policy)
    else:
        env = {"SANDBOXRUN_URL": gateway.url, "SANDBOXRUN_TOKEN": token, "POLICY": policy, "CLOCK_AHEAD": clock_ahead}
        script = Path(request.getfixturevalue("project"), "tests/driver.mjs")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        with subprocess.Popen(["node", script], env=os.environ | env, **pipes) as driver:
            yield TypeScript(driver)


@pytest.fixture
def direct(way, url, token, kubeconfig, policy):
    """The same caller, with no gateway between."""
    return Sandbox(
        policy=policy, **({"kubeconfig": kubeconfig} if way == "kubeconfig" else {"url": url, "token": token})
    )


@pytest.fixture
def workspace(direct):
    with direct.create_workspace() as made:
        yield made


@pytest.fixture
def free_name(direct):
    name = f"test-{secrets.token_hex(6)}"
    yield name
    direct.workspace(name).delete()
