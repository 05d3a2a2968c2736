"""Runs the cells of cells.txt, in order, in a real Jupyter kernel and in a workspace, and compares what each gives."""

import base64
import os
import re
import subprocess
from pathlib import Path

import pytest
from jupyter_client import BlockingKernelClient, write_connection_file

CELLS = re.split(r"^# %% (.*)\n", Path(__file__).with_name("cells.txt").read_text(), flags=re.M)[1:]
CELLS = dict(zip(CELLS[::2], map(str.rstrip, CELLS[1::2]), strict=True))
FORMS = {"text": "text/plain", "html": "text/html", "markdown": "text/markdown", "latex": "text/latex"}


def steady(text):
    """Removes times, and evens out the line ends that the kernel's terminal has changed."""
    return re.sub(r"[\d.e+]+ [mμn]?s\b", "T", text.replace("\r\n", "\n"))


def size_of(png):
    return int.from_bytes(png[16:20]), int.from_bytes(png[20:24])


@pytest.fixture(scope="session")
def in_jupyter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    file, _ = write_connection_file(str(tmp_path_factory.mktemp("connection") / "kernel.json"), ip="127.0.0.1")
    with subprocess.Popen([os.environ["KERNEL_PYTHON"], "-m", "ipykernel_launcher", "-f", file], cwd=folder) as process:
        kernel = BlockingKernelClient(connection_file=file)
        kernel.load_connection_file()
        kernel.start_channels(hb=False)
        try:
            kernel.wait_for_ready(60)
            return {name: execute(kernel, code) for name, code in CELLS.items()}
        finally:
            kernel.stop_channels()
            process.kill()


def execute(kernel, code):
    messages = []
    found = {"stdout": "", "stderr": "", "error": None, "displays": [], "pictures": []}
    kernel.execute_interactive(code, output_hook=messages.append, timeout=120)
    for kind, content in ((message["msg_type"], message["content"]) for message in messages):
        if kind == "stream":
            found[content["name"]] += content["text"]
        elif kind == "error":
            found["error"] = content["ename"]
        elif kind in ("display_data", "execute_result"):
            found["displays"].append({form: content["data"].get(media) for form, media in FORMS.items()})
            if "image/png" in content["data"]:
                found["pictures"].append(size_of(base64.b64decode(content["data"]["image/png"])))
    return found


@pytest.fixture(scope="session")
def in_sandbox(client):
    with client.create_workspace(runtime="python-data") as workspace:
        return {name: workspace.cell(code) for name, code in CELLS.items()}


@pytest.mark.parametrize("name", CELLS)
def test_a_cell_gives_what_jupyter_gives(in_jupyter, in_sandbox, name):
    theirs = in_jupyter[name]
    ours = in_sandbox[name]
    assert (ours.error and ours.error.type) == theirs["error"], ours.stderr
    assert steady(ours.stdout) == steady(theirs["stdout"])
    # A kernel sends a traceback apart from the streams.
    assert ours.stderr.startswith(theirs["stderr"]) if ours.error else ours.stderr == theirs["stderr"]
    assert [{form: getattr(display, form) for form in FORMS} for display in ours.displays] == theirs["displays"]
    pictures = [size_of(display.file.read()) for display in ours.displays if display.file]
    assert pictures == theirs["pictures"]
