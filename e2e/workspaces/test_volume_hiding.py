"""Whatever a used pod does to its volume, the next run sees exactly the committed snapshot."""

import json
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KERNELS = pytest.mark.parametrize("base", ["volumes", pytest.param("gvisor-volumes", marks=pytest.mark.long)])
DISGUISES = ["swap", "set_times_back", "write_through_map", "write_through_hard_link"]
LEFTOVERS = ["leave_special_files", "leave_attributes", "close_modes"]
CHANGED = {
    "/work/folders/a/file": "bbb",
    "/work/files/a": "bbb",
    "/work/deep/in/backdated": "NEW",
    "/work/pointers/link": "NEW",
    "/work/mapped": "NEW",
    "/work/links/alone": "NEW",
}


def has_the_changes(seen):
    return {path: seen[path]["content"] for path in CHANGED} == CHANGED


@KERNELS
def test_disguised_changes_are_undone_if_dropped_and_found_if_saved(volumes, make_volume_policy, make_tree, base):
    tree = make_tree(make_volume_policy(base))
    before = tree.next_run_sees()
    agent = volumes.agent(tree.workspace)

    assert has_the_changes(tree.run(*DISGUISES, read_only=True))
    assert tree.next_run_sees() == before

    changed = tree.run(*DISGUISES)
    assert has_the_changes(changed) and changed["/work/links/twin"]["first_name"] == "/work/links/twin"
    assert tree.next_run_sees() == changed
    # A new volume would have passed all of the above without comparing anything.
    assert volumes.agent(tree.workspace)["metadata"]["name"] == agent["metadata"]["name"]


@pytest.mark.long
@KERNELS
def test_no_fifo_attribute_or_closed_mode_reaches_the_next_run_unless_it_is_committed(
    make_volume_policy, make_tree, base
):
    tree = make_tree(make_volume_policy(base))
    before = tree.next_run_sees()

    left = tree.run(*LEFTOVERS, "close_roots", read_only=True)
    assert (left["/work/special/replaced"]["type"], left["/work/closed/in"]["mode"]) == ("special", 0)
    assert tree.next_run_sees() == before

    tree.run(*LEFTOVERS)
    after = tree.next_run_sees()
    assert [path for path in after if path.startswith("/work/special/")] == []
    assert [after[path]["mode"] for path in ("/work/closed", "/work/closed/in/file", "/tmp/closed/too")] == [0, 0, 0]

    tree.run("close_roots")
    assert tree.next_run_sees() == after


@KERNELS
def test_a_run_that_is_cancelled_half_way_leaves_nothing_to_the_run_that_waits(make_volume_policy, make_tree, base):
    tree = make_tree(make_volume_policy(base))
    before = tree.next_run_sees()
    cancelled = tree.submit(*DISGUISES, *LEFTOVERS, "wait")
    assert has_the_changes(json.loads(tree.printed(cancelled)["stdout"]))

    waiting = tree.submit()
    tree.api.post(f"/v1/runs/{cancelled}/cancel").raise_for_status()
    assert tree.finished(cancelled)["reason"] == "Cancelled"
    assert tree.check(json.loads(tree.printed(waiting)["stdout"])) == before


@pytest.fixture(scope="module")
def forging_image(cluster, tmp_path_factory):
    """The image `python`, with fixtures/forging_relay.py in front of the supervisor."""
    script = r"""set -euo pipefail
        . "$1/images/host.sh"
        . "$1/images/oci.sh"
        cp "$(command -v sandboxrun-supervisor)" genuine
        cp "$1/e2e/fixtures/forging_relay.py" supervisor
        mapfile -t layers < <("$1/images/layers" python)
        for name in genuine supervisor; do layers+=("$(binary_layer "$PWD/$name" "/sandboxrun/$name")"); done
        new_layout "$PWD/layout"
        add_image forging "$RUNTIME_CONFIG" "${layers[@]}"
        cd layout
        ctr content list --quiet | sed 's|^sha256:|blobs/sha256/|' >present
        tar -c --dereference --exclude-from present oci-layout index.json blobs | ctr images import --local -"""
    cluster.sh("bash", "-c", script, "build", ROOT, cwd=tmp_path_factory.mktemp("forging"))
    return "localhost/sandboxrun/forging:dev"


# The loop ends by itself after ten minutes, and keeps at most 200 files.
KEEP_WRITING = """
import mmap, os, time
print("started", flush=True)
was = os.stat("mapped")
with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    for count in range(30_000):
        mapped[:] = b"%03d" % (count % 1000)
        os.utime("mapped", ns=(was.st_atime_ns, was.st_mtime_ns))
        with open("/tmp/next", "w") as next_count:
            next_count.write(str(count))
        os.rename("/tmp/next", "/tmp/count")
        open(f"deep/in/{count % 200}", "w").close()
        time.sleep(0.02)
"""


@pytest.mark.long
@KERNELS
def test_a_pod_that_forges_the_end_of_its_code_and_writes_on_gets_nothing_to_the_next_run(
    cluster, volumes, make_volume_policy, make_tree, forging_image, base
):
    python = cluster.get(f"sandboxpolicy {base}")["spec"]["runtimes"][0]
    runtimes = [python, python | {"name": "forging", "image": forging_image}]
    tree = make_tree(make_volume_policy(base, {"runtimes": runtimes}))
    forger = tree.submit(code=KEEP_WRITING, runtime="forging")
    pod = cluster.get(f"pod -n sandboxrun-pods {tree.printed(forger)['sandbox']['pod']}")
    count_file = volumes.folder(volumes.agent(tree.workspace)) / "root/tmp/count"
    waiting = tree.submit()

    counts = [-1]
    done = threading.Event()

    def follow_the_count():
        while not done.wait(0.02):
            try:
                counts.append(int(count_file.read_text()))
            except (OSError, ValueError):
                continue

    follower = threading.Thread(target=follow_the_count)
    follower.start()
    try:
        # The relay forges once it finds the supervisor stopped. The code then lasts until the kubelet kills it.
        volumes.signal(pod, "STOP")
        end = tree.finished(forger)
        seen = tree.check(json.loads(tree.printed(waiting)["stdout"]))
    finally:
        done.set()
        follower.join()

    assert end["reason"] == "Completed", end
    assert max(counts) > int(seen.get("/tmp/count", {}).get("content") or -1), "the pod wrote nothing after the save"
    assert tree.next_run_sees() == seen
