"""A real registry on a decoy address, and small images for it that are made from this machine's programs."""

import contextlib
import hashlib
import io
import json
import re
import secrets
import shutil
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest
from sandboxrun import Sandbox

# The nodes pull over plain HTTP from ports 5000 to 5003 of this address.
DECOY = "192.0.2.22"
MEDIA = "application/vnd.oci.image"
PROGRAMS = "bash cat env grep head id ln ls mkdir rm sleep stat tee wc"
# Each of these modes stands for an entry that is no file. A link's content is its target.
KINDS = {"folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}


def layer_of(entries):
    """An entry is a file's content, or a pair of its content and its mode. Root owns them all."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, entry in entries.items():
            content, mode = entry if isinstance(entry, tuple) else (entry, 0o644)
            content = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(path.lstrip("/"))
            if mode in KINDS:
                member.type = KINDS[mode]
                member.linkname = content.decode()
                # gVisor checks a folder's mode before it checks that the file system can be written to.
                member.mode = 0o777
            else:
                member.mode = mode
                member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@dataclass(frozen=True)
class Image:
    repository: str
    digest: str

    @property
    def by_tag(self):
        return f"{self.repository}:1"

    @property
    def by_digest(self):
        return f"{self.repository}@{self.digest}"


class Registry:
    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.folder = folder
        # No node has an image of this name from an earlier session.
        self.session = secrets.token_hex(4)
        self.client = httpx2.Client(base_url=f"http://{DECOY}:5000/v2/", trust_env=False, timeout=60)
        self.architecture = cluster.get("nodes")["items"][0]["status"]["nodeInfo"]["architecture"]

        programs = {f"/usr/bin/{name}": shutil.which(name) for name in PROGRAMS.split()}
        libraries = re.findall(r"(/\S+) \(0x", cluster.sh("ldd", *programs.values()).stdout)
        files = programs | {library: library for library in libraries}
        self.shell = layer_of({path: (Path(source).read_bytes(), 0o755) for path, source in files.items()})

    @contextlib.contextmanager
    def serving(self, port, **settings):
        """Every port serves the same images."""
        storage = {"filesystem": {"rootdirectory": str(self.folder / "images")}}
        config = self.folder / f"{port}.json"
        config.write_text(
            json.dumps({"version": "0.1", "storage": storage, "http": {"addr": f"{DECOY}:{port}"}} | settings)
        )

        def answers():
            assert server.poll() is None, self.log(port)
            with contextlib.suppress(httpx2.ConnectError):
                return self.client.get(f"http://{DECOY}:{port}/v2/")

        with (
            (self.folder / f"{port}.log").open("w") as log,
            subprocess.Popen(["docker-registry", "serve", config], stdout=log, stderr=log) as server,
        ):
            try:
                self.cluster.eventually(answers)
                yield
            finally:
                server.kill()

    def log(self, port=5000):
        return (self.folder / f"{port}.log").read_text()

    def pulls_of(self, image):
        """Gives the lines of the log in which a node asks for that image."""
        path = image.repository.partition("/")[2]
        return [line for line in self.log().splitlines() if f"/v2/{path}/" in line and "containerd/" in line]

    def push(self, name, entries=(), *, under="evals", architecture=None, **config):
        """Pushes bash and those entries with the tag 1. `config` has the image's settings, such as `Env`."""
        path = f"{under}/{self.session}/{name}"
        layers = [self.shell, layer_of({"/name": path, **dict(entries)})]
        settings = {
            "architecture": architecture or self.architecture,
            "os": "linux",
            "config": config,
            "rootfs": {"type": "layers", "diff_ids": [digest_of(layer) for layer in layers]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{MEDIA}.manifest.v1+json",
            "config": self._upload(path, "config.v1+json", json.dumps(settings).encode()),
            "layers": [self._upload(path, "layer.v1.tar", layer) for layer in layers],
        }
        return self._tag(path, manifest)

    def push_index(self, name, architecture):
        """Pushes a list of platforms that has only that architecture."""
        path = self.push(name, architecture=architecture).repository.partition("/")[2]
        media_type = f"{MEDIA}.manifest.v1+json"
        manifest = self.client.get(f"{path}/manifests/1", headers={"accept": media_type}).content
        entry = {"mediaType": media_type, "digest": digest_of(manifest), "size": len(manifest)}
        entry["platform"] = {"os": "linux", "architecture": architecture}
        return self._tag(path, {"schemaVersion": 2, "mediaType": f"{MEDIA}.index.v1+json", "manifests": [entry]})

    def remove_from_node(self, part):
        names = [name for name in self.cluster.sh("ctr", "images", "list", "--quiet").stdout.split() if part in name]
        if names:
            self.cluster.sh("ctr", "images", "remove", *names)

    def _upload(self, path, kind, content):
        digest = digest_of(content)
        location = httpx2.URL(self.client.post(f"{path}/blobs/uploads/").headers["location"])
        self.client.put(location.copy_add_param("digest", digest), content=content).raise_for_status()
        return {"mediaType": f"{MEDIA}.{kind}", "digest": digest, "size": len(content)}

    def _tag(self, path, manifest):
        content = json.dumps(manifest).encode()
        headers = {"content-type": manifest["mediaType"]}
        self.client.put(f"{path}/manifests/1", content=content, headers=headers).raise_for_status()
        return Image(f"{DECOY}:5000/{path}", digest_of(content))


@pytest.fixture(scope="package")
def registry(cluster, tmp_path_factory):
    registry = Registry(cluster, tmp_path_factory.mktemp("registry"))
    with registry.serving(5000):
        yield registry
    registry.remove_from_node(registry.session)


@pytest.fixture(scope="package")
def task_image(registry):
    entries = {
        "/testbed/module.py": "broken\n",
        "/testbed/bin/check": ("#!/usr/bin/bash\necho checked\n", 0o755),
        "/testbed/link": ("module.py", "link"),
        "/testbed/empty": ("", "folder"),
        "/opt/data/table": "1\n",
        "/open": ("", "folder"),
    }
    variables = ["PATH=/testbed/bin:/usr/bin", "TASK=two words", "HOME=/root", "REPLACED=image"]
    return registry.push("task", entries, Env=variables, WorkingDir="/testbed/")


@pytest.fixture
def sandbox_under(url, token):
    return lambda policy: Sandbox(policy=policy, url=url, token=token)


@pytest.fixture
def sandbox(sandbox_under):
    return sandbox_under("default")


@pytest.fixture
def make_task_policy(make_policy):
    """Makes a policy whose only runtime is `task`, with those fields."""

    def make(runtime, **change):
        usual = {"name": "task", "command": ["bash"], "extension": "sh", "allowedImages": [f"{DECOY}:5000/evals/"]}
        return make_policy(runtimes=[usual | runtime], **change)

    return make
