"""The README's first examples work as they are written, in the shell that the demo points to."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("language", "program", "extension"), [("python", "python", "py"), ("ts", "node", "ts")])
def test_the_readmes_first_example_prints_its_answer(cluster, url, tmp_path, language, program, extension):
    example = re.search(rf"^## Use it$.*?^```{language}\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)[1]
    script = tmp_path / f"first.{extension}"
    script.write_text(example)

    printed = cluster.sh(ROOT / "e2e/cluster", "shell", program, script, cwd=tmp_path).stdout

    assert printed.split() == ["42"]
