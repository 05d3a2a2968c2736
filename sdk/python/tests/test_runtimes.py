import pytest
from sandboxrun.cluster.runtimes import DEFAULT_REGISTRY, runtime_for

FIXED = {"name": "fixed", "command": ["python3"]}
OTHER = {"name": "other", "command": ["bash"], "allowedImages": ["other.test/"]}


@pytest.mark.parametrize(
    ("entry", "image", "is_allowed"),
    [
        ("r.example.com/evals/", "R.example.com/evals/a/b:1", True),
        ("r.example.com:5000/", f"r.example.com:5000/a@sha256:{'a' * 64}", True),
        ("r.example.com/evals", "r.example.com/evals:1", True),
        ("python", f"{DEFAULT_REGISTRY}/library/python:3", True),
        ("swebench/", "swebench/a:latest", True),
        ("swebench/", "swebench", False),
        ("r.example.com/evals/", "r.example.com/evals-other/a", False),
        ("r.example.com/evals/", "r.example.com:444/evals/a", False),
        ("r.example.com/evals", "r.example.com/evals/a", False),
    ],
)
def test_an_image_gets_the_first_runtime_that_allows_it(entry, image, is_allowed):
    shell = {"name": "shell", "command": ["bash"], "allowedImages": [entry]}
    python = {"name": "python", "command": ["/opt/bin/python3", "-u"], "allowedImages": [entry]}
    chosen = [runtime_for(image, [FIXED, OTHER, shell, python], notebook) for notebook in (False, True)]
    assert chosen == (["shell", "python"] if is_allowed else ["other", "other"])
