"""Live output and folders, with no cluster."""

import base64
import random

import pytest
from sandboxrun import SandboxError, spec
from sandboxrun.live_output import LiveOutput


def state(kept, written, phase="Running"):
    return {"status": {"phase": phase, "stdoutBase64": base64.b64encode(kept).decode(), "stdoutBytes": written}}


def test_a_stream_is_shown_once_however_it_is_sampled():
    generator = random.Random(7)
    for _ in range(100):
        text = "".join(generator.choices(["a", "€", "\n", "\n[... 7 bytes left out ...]\n"], k=20))
        whole = text.encode()
        shown = []
        output = LiveOutput("stdout", shown.append)
        for end in range(0, len(whole), generator.randint(1, 9)):
            output.observe(state(whole[:end], end))
        output.observe(state(whole, len(whole), "Succeeded"))
        assert "".join(shown) == text


def test_a_gap_is_marked_and_an_escape_is_not_passed_on():
    shown = []
    output = LiveOutput("stdout", shown.append)
    output.observe(state(b"abc\x1b", 4))
    output.observe(state(b"ab\n[... 99995 bytes left out ...]\nxyz", 100_000, "Succeeded"))
    assert shown == ["abc\ufffd", "\n[... 99993 bytes left out ...]\nxyz"]


def test_a_folder_gives_what_is_not_hidden_and_refuses_a_link(tmp_path):
    (tmp_path / "a").mkdir()
    for name in ("a/b", "c", ".env"):
        (tmp_path / name).write_text(name)
    built = spec.build(None, "default", {"command": ["ls"], "files": {"src": tmp_path, ".": tmp_path / "a"}}, print)
    assert [(file["path"], file["text"]) for file in built["files"]] == [
        ("src/a/b", "a/b"),
        ("src/c", "c"),
        ("b", "a/b"),
    ]
    (tmp_path / "link").symlink_to("/")
    with pytest.raises(SandboxError, match="symbolic link"):
        spec.build("", "default", {"files": {"src": tmp_path}}, print)
