"""What the SDK decides without a cluster."""

import base64
import hashlib
import random

import pytest
from sandboxrun import SandboxError, encoding, input_files, result, spec


def upload(file):
    file.seek(0)
    return hashlib.sha256(file.read()).hexdigest()


def test_any_bytes_come_back_from_what_admission_accepts():
    pieces = [b"a", b"\r\n", b"\0", b"\x7f", b"\xff", b"<", *(c.encode() for c in "\x93\ufffe\ufeff€")]
    chance = random.Random(7)
    for _ in range(500):
        content = b"".join(chance.choices(pieces, k=chance.randrange(4)))
        encoded = encoding.encode(content, "text", "base64")
        if "text" in encoded:
            assert encoded["text"].encode() == content
            assert not set(encoded["text"]) & set("\x7f\x93\ufffe")
        else:
            assert base64.b64decode(encoded["base64"]) == content


def test_small_files_stay_in_the_spec_and_the_rest_goes_to_the_bucket(tmp_path):
    (tmp_path / "large").write_bytes(b"a" * 400_000)
    files = {"large": tmp_path / "large", "markup": "<" * 150_000, "empty": b""}
    large, markup, empty = spec.build("", "default", {"files": files}, upload)["files"]
    assert large == {"path": "large", "sha256": hashlib.sha256(b"a" * 400_000).hexdigest()}
    assert len(markup["base64"]) == 200_000
    assert empty == {"path": "empty", "text": ""}


@pytest.mark.parametrize(
    ("code", "options", "error", "cause"),
    [
        ("", {"timeout_seconds": 1}, TypeError, "no option 'timeout_seconds'"),
        ("", {"args": "one"}, TypeError, "a list of strings"),
        ("", {"files": {str(n): "" for n in range(65)}}, SandboxError, "at most 64 files"),
        ("#" * input_files.MAX_SPEC_BYTES, {}, SandboxError, "512 KiB"),
    ],
    ids=["misspelt", "string", "many", "large"],
)
def test_a_bad_call_is_refused_with_its_cause(code, options, error, cause):
    with pytest.raises(error, match=cause):
        spec.build(code, "default", options, upload)


def test_a_file_that_was_changed_in_the_bucket_is_not_saved(tmp_path):
    listed = {"path": "out", "size": 3, "key": "key", "sha256": hashlib.sha256(b"abc").hexdigest()}
    run = {"metadata": {"name": "run"}, "status": {"reason": "Completed", "files": [listed]}}
    assert result.parse_result(run, lambda _: [b"a", b"bc"]).files["out"].read() == b"abc"
    with pytest.raises(SandboxError, match="changed in the bucket"):
        result.parse_result(run, lambda _: [b"abd"]).files["out"].save(tmp_path / "out")
    assert not list(tmp_path.iterdir())
