"""Runs the supervisor's Python glue as plain processes: a stand-in for a workspace's pods, with no sandbox."""

import dataclasses
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

GLUE = Path(os.environ.get("GLUE", Path(__file__).parents[2] / "crates/supervisor/python"))


@dataclasses.dataclass
class Result:
    stdout: str
    stderr: str
    code: int
    kept: list
    not_kept: dict
    is_saved: bool


class Workspace:
    def __init__(self, folder, preload=None):
        self.preload = preload
        self.work = folder / "work"
        self.home = folder / "home"
        self.glue = folder / "glue"
        self.variables = self.home / ".sandboxrun/variables"
        for each in (self.work, self.home, self.glue, folder / "tmp"):
            each.mkdir(parents=True)
        for source in GLUE.glob("*.py"):
            name = "sitecustomize.py" if source.name == "startup.py" else source.name
            (self.glue / name).write_text(source.read_text().replace("/home/sandbox", str(self.home)))
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "HOME": str(self.home),
            "TMPDIR": str(folder / "tmp"),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(self.glue),
            "PYTHONHASHSEED": "0",
            "MPLBACKEND": "agg",
            "MPLCONFIGDIR": str(Path(tempfile.gettempdir()) / "sandboxrun-matplotlib"),
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }

    def script(self, code, **options):
        return self.run(code, "script", **options)

    def cell(self, code, **options):
        return self.run(code, "cell-that-saves", **options)

    def run(self, code, mode, env=(), timeout=300):
        script = self.work / "main.py"
        script.write_text(code)
        (self.glue / "displays").write_bytes(b"")
        (self.glue / "environment").write_text(str(self.work))
        before = self.index_version()
        ours, theirs = socket.socketpair()
        start = {"SANDBOXRUN_MODE": mode}
        if self.preload is not None:
            start = {"SANDBOXRUN_PRELOAD": f"{theirs.fileno()} {self.preload}"}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-u", script]
        env = self.env | start | dict(env)
        with ours, subprocess.Popen(command, cwd=self.work, env=env, pass_fds=[theirs.fileno()], **pipes) as process:
            theirs.close()
            if self.preload is not None:
                with ours.makefile() as greeting:
                    greeting.readline()
                ours.sendall(f"{mode} {script}".encode())
                ours.shutdown(socket.SHUT_WR)
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            finally:
                process.kill()
        return Result(stdout, stderr, process.returncode, *self.names(), self.index_version() != before)

    def index_version(self):
        index = self.variables / "index"
        return index.exists() and (index.stat().st_ino, index.stat().st_mtime_ns)

    def names(self):
        index = self.variables / "index"
        parts = index.read_text().split("\0") if index.exists() else []
        fields = list(zip(parts[::2], parts[1::2], strict=False))
        kept = [value for key, value in fields if key == "kept"]
        return kept, {value: fields[at + 2][1] for at, (key, value) in enumerate(fields) if key == "notKept"}

    def displays(self):
        records = [record.split("\0") for record in (self.glue / "displays").read_text().split("\0end\0\0")[:-1]]
        return [dict(zip(parts[::2], parts[1::2], strict=True)) for parts in records]
