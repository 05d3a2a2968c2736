"""A workspace is a real folder, on each kernel."""

import json
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.both_modes

TREE = Path(__file__).with_name("scripts") / "tree.py"
KERNELS = pytest.mark.parametrize("kernel", ["default", pytest.param("gvisor", marks=pytest.mark.long)])


def without_times(listing):
    return {path: about[:3] for path, about in listing.items()}


def said(workspace, code, **options):
    result = workspace.run(code, **options)
    assert result.ok, result.status
    return result.stdout


@KERNELS
def test_a_random_tree_changed_over_several_runs_equals_one_plain_folder(
    cluster, make_workspace, policy_in_mode, kernel, tmp_path
):
    workspace = make_workspace(policy_in_mode(kernel), output_size="512Ki")
    plain = tmp_path / "plain"
    left = {}
    plain.mkdir()

    def outside(folder, *args):
        return json.loads(cluster.sh(sys.executable, TREE, *args, cwd=folder).stdout)[1]

    for seed, steps in enumerate([120, 12, 40, 6, 40]):
        args = [f"{kernel} {seed}", str(steps)]
        found, now = json.loads(said(workspace, TREE.read_text(), args=args))
        assert found == left
        assert without_times(now) == without_times(outside(plain, *args))
        left = now
        if seed == 2:
            # The pod that waits with the workspace loaded then gets only the difference.
            outside(plain, "outside", "40")
            workspace.files.push(plain, replace=True)
            left = outside(plain, "", "0")
    assert len(left) > 20
    workspace.files.pull(tmp_path / "pulled", trust=True)
    masked = {
        path: [about[0] & ~0o022 if about[0] & 0o170000 != 0o120000 else about[0], *about[1:]]
        for path, about in left.items()
    }
    assert outside(tmp_path / "pulled", "", "0") == masked


@KERNELS
def test_writes_that_leave_the_size_and_the_time_and_closed_modes_last(make_workspace, policy_in_mode, kernel):
    workspace = make_workspace(policy_in_mode(kernel))
    for name in ("mapped", "disguised", "locked/in/deep"):
        workspace.files.write(name, "old")
    change = """
import mmap, os
with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    mapped[:] = mapped[:].upper()
was = os.stat("disguised")
open("disguised", "w").write("new")
os.utime("disguised", ns=(was.st_atime_ns, was.st_mtime_ns))
for path in ("locked/in/deep", "locked/in", "locked"):
    os.chmod(path, 0)
open("/tmp/t", "w").write("tmp "), open(os.path.expanduser("~/h"), "w").write("home ")
os.mkfifo("fifo")
"""
    result = workspace.run(change)
    assert [result.status["workspace"][count] for count in ("added", "changed", "removed")] == [2, 3, 0], result.status
    look = "cat mapped disguised /tmp/t ~/h; stat -c %a locked; ls -A; chmod -R u+rx locked; cat locked/in/deep"
    assert said(workspace, look, runtime="bash") == "OLDnewtmp home 0\ndisguised\nlocked\nmapped\nold"


def test_make_git_a_virtual_environment_and_node_modules_work_in_the_next_pod(make_workspace):
    workspace = make_workspace(runtime="dev", timeout=300)
    workspace.files.write("Makefile", "hello: hello.c\n\tcc -o hello hello.c\n")
    workspace.files.write("hello.c", 'int puts(const char *); int main(void) { puts("hello"); }')
    workspace.files.write("package/package.json", '{"name": "seven", "version": "1.0.0", "bin": "index.js"}')
    workspace.files.write(
        "package/index.js", "#!/usr/bin/env node\nmodule.exports = 7; if (require.main === module) console.log(7)"
    )
    build = """set -e; make; python3 -m venv --without-pip .venv
        echo 'six = 6' >$(echo .venv/lib/*/site-packages)/six.py
        echo '{}' >package.json; npm install --offline --no-audit --install-links ./package
        printf '.venv\\nnode_modules\\n' >.gitignore; git init -q; git add -A; git commit -qm first
        seq 100 | xargs touch"""
    built = workspace.run(build)
    assert built.ok and not built.truncated and len(built.files) == 64, built.status
    again = """make; ./hello; rm {1..100}; git status --short
        git diff-index --quiet HEAD && .venv/bin/python -c 'import six; print(six.six)'; npx seven"""
    assert said(workspace, again) == "make: 'hello' is up to date.\nhello\n6\n7\n"
    assert (
        said(workspace, 'import n from "seven"; const x: number = n * 6; console.log(x)', runtime="typescript")
        == "42\n"
    )
    refused = workspace.run("./hello", runtime="bash", read_only=True)
    assert refused.exit_code == 126 and "cannot execute" in refused.hints[0], refused.status
