"""Cells against the same lines as one script, in plain processes. `e2e/matrix cells` runs this."""

import itertools
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from cases import CASES
from harness import Workspace

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "cells")


@pytest.mark.parametrize("name", CASES)
def test_cells_print_what_the_script_prints(name, tmp_path, workspace):
    script = Workspace(tmp_path / "script").script("".join(CASES[name]))
    assert script.code == 0 and script.stdout, script.stderr
    cells = [workspace.cell(code) for code in CASES[name]]
    assert "".join(cell.stderr for cell in cells) == script.stderr, [cell.not_kept for cell in cells]
    assert "".join(cell.stdout for cell in cells) == script.stdout, [cell.not_kept for cell in cells]
    expected = {"service"} if "cannot be saved" in name else set()
    assert {key: cause for cell in cells for key, cause in cell.not_kept.items() if key not in expected} == {}


def test_all_cases_agree_together_in_a_preloaded_interpreter(tmp_path):
    cases = [cells for name, cells in CASES.items() if not name.startswith("alone")]
    cells = ["".join(case[number] for case in cases if number < len(case)) for number in range(4)]
    script = Workspace(tmp_path / "script").script("".join(cells))
    workspace = Workspace(tmp_path / "cells", preload="numpy pandas matplotlib.pyplot cloudpickle")
    results = [workspace.cell(code) for code in cells]
    assert [(result.code, result.not_kept) for result in results] == [(0, {})] * 4, results
    assert "".join(result.stdout for result in results) == script.stdout


def test_what_will_not_load_is_named_by_the_cell_that_made_it(workspace):
    made = workspace.cell("""
import pandas, sqlite3
class Broken:
    def __setstate__(self, state): raise ValueError("never")
shared = [1]; broken = Broken(); broken.shared = shared; later = [shared]
frame = pandas.DataFrame({"a": range(200_000)}); numbers = (n for n in [1]); both = [frame, numbers]
many = [broken, *map(str, range(1_000_000))]
con = sqlite3.connect(":memory:"); con.create_function("mine", 0, int)
""")
    assert (made.stderr, set(made.not_kept)) == ("", {"broken", "numbers", "both", "many", "mine()"})
    assert {"shared", "later", "frame", "con"} <= set(made.kept) and "broken" not in made.kept
    used = workspace.cell("print(later[0] is shared, len(frame))\nbroken")
    assert used.stdout == "True 200000\n" and "would not load: ValueError: never" in used.stderr


def test_a_runs_own_environment_wins_for_that_run(workspace):
    workspace.cell("import os; os.environ['A'] = 'saved'; del os.environ['LANG']")
    code = "print(os.environ['A'], 'LANG' in os.environ)"
    assert workspace.cell(code, env={"A": "own"}).stdout == "own False\n"
    assert workspace.cell(code).stdout == "saved False\n"


def test_a_module_that_was_edited_between_cells_is_imported_again(workspace):
    source = (
        "import enum\nclass Mode(enum.Enum):\n  A = 1\nclass Thing:\n  def get(self): return {0}\ndef get(): return {0}"
    )
    (workspace.work / "helper.py").write_text(source.format(1))
    workspace.cell("import helper; from helper import get; thing = helper.Thing(); mode = helper.Mode.A")
    (workspace.work / "helper.py").write_text(source.format(22))
    code = "print(helper.get(), get(), thing.get(), mode is helper.Mode.A)"
    for _ in range(2):
        cell = workspace.cell(code)
        assert (cell.stdout, cell.not_kept) == ("22 22 22 True\n", {}), cell
    workspace.cell("%%writefile helper.py\n" + source.format(333))
    assert workspace.cell(code).stdout == "333 333 333 True\n"


def test_a_failed_import_has_the_traceback_of_a_script(tmp_path, workspace):
    script = Workspace(tmp_path / "script")
    for each in (script, workspace):
        (each.work / "bad.py").write_text("1 / 0")
    assert workspace.cell("import bad").stderr.count("File") == script.script("import bad").stderr.count("File")


@pytest.mark.parametrize(
    "code",
    [
        "rows = [{'id': n, 'name': f'n{n}', 'x': n / 2} for n in range(1_000_000)]",
        "rows = [{'id': n} for n in range(500_000)]\nfor n in range(50): globals()[f'd{n}'] = {'rows': rows}",
    ],
)
def test_saving_takes_little_more_memory_than_the_values(workspace, code):
    peak = "__import__('resource').getrusage(0).ru_maxrss"
    cell = workspace.cell(f"{code}\nprint({peak})\n__import__('atexit').register(lambda: print({peak}));")
    before, after = map(int, cell.stdout.split())
    assert cell.is_saved and not cell.not_kept and after < 1.8 * before


def test_many_variables_share_a_file_and_a_small_part_of_an_array_is_saved_alone(workspace):
    workspace.cell("import numpy\nfor n in range(3000): globals()[f'v{n}'] = n\nhead = numpy.ones(1 << 22)[:9]")
    assert [path.stat().st_size < 1 << 20 for path in workspace.variables.iterdir()] == [True, True]
    assert workspace.cell("print(v2999, head.sum())").stdout == "2999 9.0\n"


def test_a_save_that_is_killed_at_any_step_never_loads_as_a_mix_of_two_cells(tmp_path):
    """A pod would not even keep such a folder. Here the next cell gets it as it is."""
    kill = """
import os, sys
def count(event, on, steps=[]):
    if event in ("open", "os.rename", "os.remove") and "/variables/" in str(on[0]):
        steps.append(event)
        len(steps) == {step} and os._exit(9)
sys.addaudithook(count); del count"""
    seen = set()
    for step in itertools.count(1):
        workspace = Workspace(tmp_path / str(step))
        workspace.cell("import numpy\nchanged, replaced, small = numpy.ones(1 << 18), numpy.full(1 << 19, 1), [1]")
        killed = workspace.cell("changed[0] = small[0] = 2; replaced = replaced + 1" + kill.format(step=step))
        after = workspace.cell("for name in ('changed', 'replaced', 'small'): print(int(globals().get(name, [0])[0]))")
        values = dict(zip(("changed", "replaced", "small"), after.stdout.split(), strict=True))
        assert {name for name, value in values.items() if value == "0"} == after.not_kept.keys()
        assert set(values.values()) - {"0"} == {"2" if killed.is_saved else "1"}
        seen |= set(values.values())
        if killed.code == 0:
            break
    assert seen == {"0", "1", "2"}


def test_pip_installs_wheels_by_a_pattern_and_refuses_another_version(workspace):
    with zipfile.ZipFile(workspace.work / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "N = 1")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    code = "%pip install -q --no-index -t lib *.whl\nimport sys; sys.path.append('lib')\nimport tiny; print(tiny.N)"
    assert workspace.cell(code).stdout.endswith("1\n")
    assert "No matching distribution found for pandas==1.0.0" in workspace.cell("%pip install pandas==1.0.0").stdout


def test_a_table_is_exact_and_a_figure_saved_as_svg_is_shown_as_png(workspace):
    workspace.cell("""
import matplotlib.pyplot as plt, pandas
plt.plot([1]); plt.savefig("a.svg"); plt.show()
pandas.DataFrame({"x": [1.23456789e-12, -float("inf"), None], "n": [2**62 + 1, 0, 0]}, [0.1 + 0.2, 1, 2])""")
    figure, frame = workspace.displays()
    table = json.loads(frame["table"])
    assert table["data"] == [[1.23456789e-12, 2**62 + 1], [-float("inf"), 0], [None, 0]]
    assert (table["index"][0], figure["file"]) == (0.1 + 0.2, "figure-1.png")


def test_variables_of_format_1_open_whole_and_are_saved_again(workspace):
    shutil.copytree(FIXTURES / "variables-1", workspace.variables)
    first = workspace.cell("print(holder['items'] is items, os.getcwd(), os.environ['KEPT'], random.random())")
    assert (first.stdout, first.not_kept) == ("True /tmp yes 0.13436424411240122\n", {}), first
    second = workspace.cell("print(holder['items'] is items, os.environ['KEPT'], random.random())\nnumbers")
    assert second.stdout == "True yes 0.8474337369372327\n" and "(generator) was not kept" in second.stderr
