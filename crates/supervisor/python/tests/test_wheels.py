"""The wheel installer, run as the supervisor runs it."""

import os
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

INSTALLER = (Path(__file__).parent.parent / "wheels.py").read_text()
THIS_PYTHON = f"cp3{sys.version_info.minor}"
THIS_MACHINE = f"manylinux_2_17_{platform.machine()}"
METADATA = {"a-1.dist-info/WHEEL": ""}


def install(folder, filename, members):
    with zipfile.ZipFile(folder / filename, "w") as wheel:
        for name, text in members.items():
            wheel.writestr(name, text)
    command = [sys.executable, "-I", "-S", "-c", INSTALLER, folder / "site", folder / filename]
    return subprocess.run(command, capture_output=True, text=True)


def test_modules_data_folders_and_pth_files_all_become_importable_and_nothing_runs_before(tmp_path):
    members = {"a/__init__.py": "", "a-1.data/purelib/b.py": "", "more/c.py": "", "a.pth": "more\nimport os; print(1)"}
    installed = install(tmp_path, "a-1-py2.py3-none-any.whl", members | METADATA)
    assert (installed.returncode, installed.stdout, os.listdir(tmp_path)) == (0, "", ["site"])
    imported = subprocess.check_output([sys.executable, "-c", "import a, b, c"], env={"PYTHONPATH": tmp_path / "site"})
    assert imported == b"1\n"


@pytest.mark.parametrize(
    ("tags", "suits"),
    [
        (f"{THIS_PYTHON}-{THIS_PYTHON}-{THIS_MACHINE}", True),
        (f"cp37-abi3-win_amd64.{THIS_MACHINE}", True),
        (f"py3-none-{THIS_MACHINE}", True),
        (f"{THIS_PYTHON}-{THIS_PYTHON}t-{THIS_MACHINE}", False),
        (f"{THIS_PYTHON}-{THIS_PYTHON}-musllinux_1_2_{platform.machine()}", False),
        (f"cp37-cp37m-{THIS_MACHINE}", False),
        (f"cp399-abi3-{THIS_MACHINE}", False),
        ("py3-none-manylinux_2_17_s390x", False),
        ("py2-none-any", False),
    ],
)
def test_a_wheel_must_suit_the_interpreter(tmp_path, tags, suits):
    installed = install(tmp_path, f"a-1-{tags}.whl", METADATA)
    assert (installed.returncode == 0, "not built for" in installed.stderr) == (suits, not suits)


@pytest.mark.parametrize(
    ("filename", "members", "why"),
    [
        ("a-1-py3-none-any.whl", {"../escaped": ""} | METADATA, "leaves its folder"),
        ("a-1-py3-none-any.whl", {"/escaped": ""} | METADATA, "leaves its folder"),
        ("a-1-py3-none-any.whl", {"setup.py": ""}, "no .dist-info/WHEEL"),
        ("a-1.zip", METADATA, "not that of a wheel"),
    ],
)
def test_a_bad_wheel_is_refused_and_left_in_place_to_be_named(tmp_path, filename, members, why):
    installed = install(tmp_path, filename, members)
    assert installed.returncode == 1 and why in installed.stderr
    assert os.listdir(tmp_path) == [filename]
