"""`Workspace.exec` as an agent's shell. `e2e/matrix frameworks faults` takes each adapter through the same faults."""

import concurrent.futures

import pytest
from sandboxrun import NoWorkspace

KERNELS = ["default", pytest.param("gvisor", marks=pytest.mark.long)]
FILL = "yes | head -c 300M > big; echo FAILED"


@pytest.fixture(params=KERNELS)
def policy(request, make_policy, slowness):
    default = {"memory": "256Mi", "scratchSize": "16Mi", "timeoutSeconds": 60 * slowness}
    limits = {"default": default, "max": default | {"scratchSize": "32Mi"}}
    return make_policy(request.param, limits=limits, workspaces={"loadedPods": 0})


def test_output_arrives_when_scratch_is_full_and_a_command_can_always_free_it(policy, make_workspace):
    workspace = make_workspace(policy, scratch_size="16Mi")
    full = workspace.exec(FILL)
    assert (full.exit_code, full.stdout, b"No space left" in full.stderr) == (0, b"FAILED\n", True), full
    # This has the policy's largest scratch, and fills it too.
    fuller = workspace.exec(f"mv big first; {FILL}; seq 100000")
    assert (fuller.exit_code, fuller.truncated, fuller.stdout[-7:]) == (1, True, b"100000\n"), fuller.stderr
    assert fuller.stdout.startswith(b"FAILED\n1\n") and b"changes were not saved" in fuller.stderr
    assert workspace.exec("rm big").exit_code == 0


def test_a_lack_of_memory_a_signal_and_a_long_timeout_give_exit_codes(policy, make_workspace, slowness):
    workspace = make_workspace(policy)
    killed = workspace.exec("echo before; head -c 1G /dev/zero | tail", timeout=900 * slowness)
    assert (killed.exit_code, killed.stdout, killed.capped_timeout) == (137, b"before\n", 60 * slowness), killed
    assert b"out of memory" in killed.stderr
    assert workspace.exec("kill -TERM $PPID").exit_code == 143
    assert workspace.files.list("/tmp") == ()


@pytest.mark.both_modes
def test_long_output_is_whole_up_to_its_bound_and_leaves_no_file(make_workspace):
    workspace = make_workspace()
    numbers = "".join(f"{number}\n" for number in range(1, 400_001)).encode()
    done = workspace.exec("seq 400000; seq 800000 >&2", max_output=3 << 20)
    assert (done.stdout == numbers, done.truncated, b"bytes left out" in done.stderr) == (True, True, True)
    assert done.stderr.endswith(b"800000\n") and workspace.files.list("/tmp") == ()


@pytest.mark.both_modes
def test_dev_needs_no_editor_finds_what_pip_installs_and_keeps_output_before_a_timeout(make_workspace, slowness):
    workspace = make_workspace()
    wheel = """import zipfile
with zipfile.ZipFile("tiny-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "def main(): print('tiny ran')")
    wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1")
    wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
    wheel.writestr("tiny-1.dist-info/entry_points.txt", "[console_scripts]\\ntiny = tiny:main")
    wheel.writestr("tiny-1.dist-info/RECORD", "")"""
    script = """set -e; python3 -; pip install -q --no-index *.whl
        git init -q; git add .; git commit -qm one; git commit -q --amend; git revert -e HEAD; git rebase -qi --root"""
    made = workspace.exec(script, stdin=wheel)
    assert made.exit_code == 0, made
    script = "tiny; bash -lc tiny; python3 -c 'import time; print(1); time.sleep(3600)'"
    slow = workspace.exec(script, timeout=4 * slowness)
    assert (slow.exit_code, slow.timed_out, slow.stdout) == (124, True, b"tiny ran\ntiny ran\n1\n"), slow


def test_a_run_is_cancelled_when_its_workspace_is_deleted(make_workspace):
    workspace = make_workspace(runtime="bash")
    ended = workspace.run("echo started; sleep 100", on_stdout=lambda _: workspace.delete())
    assert (ended.reason, ended.status["cause"]) == ("Cancelled", {"code": "NoWorkspace"}), ended.status
    with pytest.raises(NoWorkspace):
        workspace.exec("true")


@pytest.mark.long
def test_a_run_in_a_workspace_outlasts_the_30_s_of_one_without(make_workspace):
    workspace = make_workspace(runtime="bash")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        alone = threads.submit(workspace._runner.run, "sleep 33", {"runtime": "bash"})
        assert (workspace.run("sleep 33").reason, alone.result().reason) == ("Completed", "TimedOut")
