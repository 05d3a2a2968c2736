"""A volume serves one workspace, and goes when that no longer needs it."""

import pytest


def test_a_volume_has_a_restricted_agent_serves_each_run_and_goes_with_its_workspace(cluster, volumes, make_workspace):
    workspace = make_workspace("volumes", runtime="bash")
    first = workspace.run("echo first >log; stat -f -c %T /work /tmp ~")
    assert first.stdout.split() == ["ext2/ext3"] * 3, first.status
    agent = volumes.agent(workspace)
    folder = volumes.folder(agent)

    workspace.files.write("written", "by a client\n")
    second = workspace.run("cat log written")
    assert (
        second.stdout
        == "first\nby a client\n"
        == "".join((folder / "root/work" / name).read_text() for name in ("log", "written"))
    )
    assert first.status["sandbox"]["podUID"] != second.status["sandbox"]["podUID"]

    spec = agent["spec"]
    assert (spec["hostUsers"], spec["automountServiceAccountToken"], spec.get("runtimeClassName")) == (
        False,
        False,
        None,
    )
    assert agent["metadata"]["labels"]["sandboxrun.dev/network"] == "closed"

    workspace.delete()
    volumes.wait_until_gone(agent)
    assert not folder.exists()


@pytest.mark.long
def test_an_idle_volume_goes_and_the_next_run_loads_another(volumes, make_volume_policy, make_tree):
    tree = make_tree(make_volume_policy(idleSeconds=3))
    # A run that outlasts idleSeconds keeps its volume.
    name = tree.submit(code="import time; print(flush=True); time.sleep(6); open('mapped', 'w').write('NEW')")
    tree.printed(name)
    agent = volumes.agent(tree.workspace)
    assert tree.finished(name)["workspace"]["changed"] == 1

    volumes.wait_until_gone(agent)
    assert tree.next_run_sees()["/work/mapped"]["content"] == "NEW"


@pytest.mark.long
def test_a_volume_goes_with_its_policy(cluster, volumes, make_workspace):
    with cluster.policy_like("volumes", {}) as policy:
        workspace = make_workspace(policy)
        assert workspace.run("").ok
        agent = volumes.agent(workspace)
    volumes.wait_until_gone(agent)


@pytest.mark.long
def test_at_max_volumes_a_run_waits_says_why_and_then_gets_a_new_volume(
    cluster, volumes, make_volume_policy, make_tree
):
    policy = make_volume_policy(maxVolumes=1)
    busy = make_tree(policy)
    other = make_tree(policy)
    running = busy.submit("swap", "wait")
    busy.printed(running)
    agent = volumes.agent(busy.workspace)
    volume = volumes.volume_name(agent)

    waiting = other.submit()
    status = cluster.eventually(lambda: "maxVolumes" in (now := other.status(waiting)).get("message", "") and now)
    assert (status["reason"], volumes.agents(other.workspace)) == ("Queued", [])

    busy.api.post(f"/v1/runs/{running}/cancel").raise_for_status()
    assert other.finished(waiting)["reason"] == "Completed"
    assert volumes.volume_name(volumes.agent(other.workspace)) != volume
    volumes.wait_until_gone(agent)


@pytest.mark.long
def test_a_run_whose_class_gives_no_volume_says_so_and_leaves_no_claim(cluster, volumes, make_volume_policy, make_tree):
    tree = make_tree(make_volume_policy(storageClassName="absent"))
    name = tree.submit(startDeadlineSeconds=15)
    status = cluster.eventually(lambda: "absent" in (now := tree.status(name)).get("message", "") and now)
    assert status["phase"] == "Pending", status
    (agent,) = volumes.agents(tree.workspace)

    end = tree.finished(name)
    assert end["reason"] == "StartFailed" and "absent" in end["message"], end
    tree.workspace.delete()
    volumes.wait_until_gone(agent)


@pytest.mark.long
def test_a_reader_beside_a_writer_gets_a_volume_of_its_own_with_the_committed_snapshot(
    volumes, make_volume_policy, make_tree
):
    tree = make_tree(make_volume_policy(maxVolumes=2))
    before = tree.next_run_sees()
    writer = tree.submit("swap", "wait")
    tree.printed(writer)

    assert tree.run(read_only=True) == before
    agents = volumes.agents(tree.workspace)
    assert len(agents) == 2

    tree.workspace.delete()
    for agent in agents:
        volumes.wait_until_gone(agent)
