"""The commands of docs/tutorial.md print what the page shows, in the shell that the demo points to."""

import os
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
END_OF_OUTPUT = "--- the command has ended ---\n"


def steps_of(page):
    """Gives each command of the page's console blocks, with the output that follows it."""
    blocks = re.findall(r"^```console\n(.*?)^```", page, re.M | re.S)
    return [step for block in blocks for step in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M)]


def matches(shown, printed):
    """On the page, an ellipsis stands for any text within a line."""
    pattern = ".+".join(re.escape(part) for part in shown.split("…"))
    return re.fullmatch(pattern, printed) is not None


def test_each_command_of_the_tutorial_prints_what_the_page_shows(cluster, url, tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    steps = steps_of(page)
    assert len(steps) == page.count("\n$ ") > 0

    # One shell runs all the commands, because later ones use the variables of earlier ones.
    script = tmp_path / "tutorial.sh"
    script.write_text("exec 2>&1\n" + "".join(f"{command}\nprintf %s '{END_OF_OUTPUT}'\n" for command, _ in steps))
    env = os.environ | {"TMPDIR": str(tmp_path), "XDG_STATE_HOME": str(tmp_path / "state")}

    transcript = cluster.sh(ROOT / "e2e/cluster", "shell", "bash", script, cwd=ROOT, env=env, input="").stdout

    outputs = transcript.split(END_OF_OUTPUT)[:-1]
    for (command, shown), printed in zip(steps, outputs, strict=True):
        assert matches(shown, printed), f"$ {command}\nprinted:\n{printed}\nbut the page shows:\n{shown}"
