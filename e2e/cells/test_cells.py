"""Notebook cells and their variables. `e2e/matrix frameworks jupyter` compares many more cells with a real kernel's."""

import json
import random
import runpy
from pathlib import Path

import pytest

CASES = runpy.run_path(Path(__file__).parent / "cases.py")["CASES"]

DEFINITIONS = """
import collections, dataclasses, os, random, socket, xml.etree.ElementTree
import numpy as np, pandas as pd
from scipy import stats
rate = 2
def scaled(x): return x * rate
def counter():
    count = 0
    def step():
        nonlocal count
        count += 1
        return count
    return step
@dataclasses.dataclass
class Point:
    x: int
    def far(self): return scaled(self.x)
step, point, model = counter(), Point(3), stats.gaussian_kde([1, 2, 4])
step()
items = [point]; alias = items; holder = {"items": items}
frame = pd.DataFrame({"n": np.arange(300_000)})
rng = np.random.default_rng(1); random.seed(1); np.random.seed(1)
rng.random(), random.random(), np.random.rand()
conn, numbers = socket.socket(socket.AF_UNIX), (n for n in range(3))
os.mkdir("inner"); os.chdir("inner")
def fail(): raise ValueError("from the first cell")
"""
CHECKS = """
rate = 10
assert scaled(2) == 20 and point.far() == 30 and isinstance(point, Point) and step() == 2
alias.append(1)
assert holder["items"] is items and items == [point, 1] and items[0] is point
assert model(2)[0] > 0 and xml.etree.ElementTree.fromstring("<a/>").tag == "a" and os.getcwd() == "/work/inner"
assert rng.random() == np.random.default_rng(1).random(2)[1] and np.random.rand() == np.random.RandomState(1).rand(2)[1]
twin = random.Random(1); twin.random(); assert random.random() == twin.random()
frame.loc[0, "n"] = 7
assigned = 1
fail()
"""


@pytest.mark.parametrize("kernel", ["default", pytest.param("gvisor", marks=pytest.mark.long)])
def test_the_next_cell_finds_the_last_ones_names_in_a_new_pod(make_workspace, kernel):
    workspace = make_workspace(kernel, runtime="python-data", timeout=120)
    first = workspace.cell(DEFINITIONS)
    assert first.variables.not_kept == {"conn": "socket.socket", "numbers": "generator"}, first.status
    second = workspace.cell(CHECKS)
    assert (second.error.message, second.error.line) == ("from the first cell", 11), second.stderr
    assert 'def fail(): raise ValueError("from the first cell")' in second.stderr and "glue" not in second.stderr
    third = workspace.cell("display(assigned, frame.head(1))\nconn.close()")
    assert (third.displays[0].text, third.displays[1].table.rows) == ("1", [[7]])
    assert third.error.type == "NameError" and "'conn' (socket.socket) was not kept" in third.error.message
    assert len({result.status["sandbox"]["podUID"] for result in (first, second, third)}) == 3


@pytest.mark.parametrize("kernel", ["default", pytest.param("gvisor", marks=pytest.mark.long)])
def test_cells_print_what_the_same_lines_print_as_one_script(make_workspace, kernel):
    """The cases share their cells here, to spare pods. `e2e/matrix cells` runs each by itself."""
    cases = [cells for name, cells in CASES.items() if not name.startswith("alone")]
    cells = ["".join(case[number] for case in cases if number < len(case)) for number in range(4)]
    script = make_workspace(kernel, runtime="python-data", timeout=120).run("".join(cells))
    assert script.ok, script.status
    workspace = make_workspace(kernel, runtime="python-data", timeout=120)
    results = [workspace.cell(code) for code in cells]
    assert [(cell.stderr, cell.variables.not_kept) for cell in results] == [("", {})] * 4, results[0].status
    assert "".join(cell.stdout for cell in results) == script.stdout


def test_what_will_not_load_is_named_at_once_and_a_runs_own_environment_wins(make_workspace, slowness):
    workspace = make_workspace()
    made = workspace.cell("""import os, zipfile
class Broken:
    def __setstate__(self, state): raise ValueError("never")
broken = Broken(); broken.part = 1; os.environ["A"] = "saved"
with zipfile.ZipFile("tiny-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "N = 1")
    wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1")
    wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
    wheel.writestr("tiny-1.dist-info/RECORD", "")""")
    assert made.variables.not_kept == {"broken": "__main__.Broken"} and "broken" not in made.variables.kept
    code = "%pip install -q --no-index *.whl\nimport tiny\nprint(os.environ['A'], tiny.N)"
    installed = workspace.cell(code, env={"A": "own"}, timeout=120 * slowness)
    assert installed.stdout.endswith("own 1\n"), installed.status


@pytest.mark.both_modes
def test_after_a_timeout_or_a_lack_of_memory_the_variables_are_those_of_the_cell_before(make_workspace, slowness):
    workspace = make_workspace()
    workspace.cell("x = 1")
    for code, options, reason in [
        ("while True: pass", {"timeout": 2 * slowness}, "TimedOut"),
        ("[b'x' * (1 << 20) for _ in range(1024)]", {"memory": "128Mi"}, "OutOfMemory"),
    ]:
        ended = workspace.cell(f"x = 2; display('seen')\n{code}", **options)
        assert (ended.reason, ended.variables.from_earlier_cell) == (reason, True), ended.status
        assert "those of the cell before" in ended.hints[-1]
    assert workspace.cell("x = 3", read_only=True).ok
    assert [display.text for display in workspace.cell("x").displays] == ["1"]


@pytest.mark.long
def test_a_large_value_changes_without_room_for_two_copies_and_outlasts_a_save_that_does_not_fit(make_workspace):
    workspace = make_workspace(runtime="python-data", timeout=120)
    workspace.cell("import numpy as np\na = np.ones(140 << 17)")
    assert workspace.cell("a[0] = 2").variables.kept == ("np", "a")
    for code in ("a += 1", "a = a[:-1] * 2"):
        changed = workspace.cell(code, scratch_size="200Mi")
        assert (changed.variables.kept, changed.stderr) == (("np", "a"), ""), changed.status
    grown = workspace.cell("a = np.ones(220 << 17)", scratch_size="200Mi")
    assert grown.variables.from_earlier_cell and "raise scratchSize" in grown.stderr, grown.status
    assert workspace.cell("print(a[0], a[-1])").stdout == "6.0 4.0\n"


def test_a_new_value_that_does_not_fit_is_given_up_alone_though_it_shares_objects_with_an_old_one(make_workspace):
    workspace = make_workspace()
    workspace.cell("old = [1]")
    made = workspace.cell("big = [old, bytes(40 << 20)]; n = 5; old.append(2)", scratch_size="32Mi")
    assert made.variables.not_kept == {"big": "list"}, made.status
    assert workspace.cell("print(old, n)").stdout == "[1, 2] 5\n"


def test_a_save_that_is_killed_halfway_leaves_all_the_earlier_variables(make_workspace):
    workspace = make_workspace(runtime="python-data")
    workspace.cell("import numpy as np, os, sys\na, b = np.ones(1 << 20), 1")
    # The large array has been changed in place by the time that the index is replaced.
    killed = workspace.cell("""a[0] = b = 2; open("written", "w").close()
sys.addaudithook(lambda event, on: event == "os.rename" and on[0].endswith("index.new") and os.kill(os.getpid(), 9))""")
    assert (killed.reason, killed.variables.from_earlier_cell) == ("Signaled", True), killed.status
    after = workspace.cell("print(a[0], b, os.path.exists('written'))")
    assert (after.stdout, after.variables.not_kept) == ("1.0 1 True\n", {}), after.status


def test_what_no_longer_loads_in_another_image_is_named_and_comes_back_with_the_first(make_workspace):
    workspace = make_workspace()
    workspace.cell("import numpy as np\narray, plain = np.ones(2), [1]", runtime="python-data")
    other = workspace.cell("plain", runtime="python")
    assert (other.displays[0].text, other.variables.not_kept) == ("[1]", {"np": "module", "array": "numpy.ndarray"}), (
        other.status
    )
    assert workspace.cell("array.sum()", runtime="python-data").displays[0].text == "np.float64(2.0)"


@pytest.mark.parametrize("number", [1, 2])
def test_variables_of_each_format_open_whole(make_workspace, number):
    workspace = make_workspace()
    workspace.files.push(Path(__file__).parent / f"fixtures/variables-{number}", "/home/sandbox/.sandboxrun/variables")
    code = "print(holder['items'] is items, items, os.getcwd(), os.environ['KEPT'], random.random())\nnumbers"
    cell = workspace.cell(code)
    assert cell.stdout == f"True [1] /tmp yes {random.Random(1).random()}\n", cell.status
    assert "'numbers' (generator) was not kept" in cell.error.message
    if number == 2:
        rows = "con.execute('select * from t').fetchall()"
        code = f"print(point, twice.cache_info().currsize, {rows}, decimal.Decimal(1) / 3)"
        assert workspace.cell(code).stdout == "Point(x=<Colour.RED: 1>) 1 [(5,)] 0.33\n"


def test_a_cell_without_a_workspace_shows_each_form_within_bounds(cluster, api):
    def run(code, **spec):
        made = api.post("/v1/runs?wait=0", json={"runtime": "python-data", "notebook": True, "code": code} | spec)
        path = f"/v1/runs/{made.raise_for_status().json()['metadata']['name']}?wait=110"

        def final_status():
            status = api.get(path).json().get("status", {})
            return status if status.get("phase") in ("Succeeded", "Failed") else None

        return cluster.eventually(final_status)

    shown = run("""%matplotlib inline
import asyncio, matplotlib.pyplot as plt, pandas, plotly.graph_objects as go
from IPython.display import Markdown, display
!echo shell
%pip install pandas
await asyncio.sleep(0)
display(Markdown("**\\x1b**"), pandas.DataFrame({"a": [1.23456789e-12, float("inf")]}))
plt.plot([1]); plt.savefig("a.svg"); plt.show()
go.Figure(go.Bar(y=[1]))""")
    markdown, table, picture, figure = shown["displays"]
    assert shown["stdout"].startswith("shell\nRequirement already satisfied: pandas"), shown
    assert (markdown["markdown"], "<table" in table["html"], picture["file"]) == ("**\ufffd**", True, "figure-1.png")
    assert json.loads(table["table"])["data"] == [[1.23456789e-12], [float("inf")]]
    assert '"type":"bar"' in figure["plotly"] and figure["file"] == shown["files"][-1]["path"]
    flood = run("for _ in range(500): display('<' * 100_000)")
    assert flood["reason"] == "Completed" and "displays" in flood["truncated"] and flood["displays"]
    absent = run("x = 1\n%pip install absent-package")
    assert (absent["error"]["line"], "module" in absent["hints"][0]) == (2, True), absent
    assert "is not Python" in run("1", runtime="bash")["message"]
