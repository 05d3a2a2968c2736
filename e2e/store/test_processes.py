"""What the bundled store promises about its disk, its ports and its processor."""

import io
import random
import subprocess
import time

import botocore.exceptions
import pytest

MIB = 1 << 20
RECORD = "sandboxrun/agents/workspaces/default/owner/records/uid"


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def fill(store, size=2 * MIB):
    """Writes until the first refusal, and gives what was stored and the refusal's code."""
    stored = {}
    for number in range(500):
        key = f"packs/{size}-{number}"
        content = noise(key, size)
        if refusal := store.put(key, content):
            return stored, refusal
        stored[key] = content
    pytest.fail("the store never filled up")


def delete(store, stored, keys):
    store.s3.delete_objects(Bucket="runs", Delete={"Objects": [{"Key": key} for key in keys]})
    return {key: content for key, content in stored.items() if key not in keys}


def mixed_objects(store):
    """Writes small, empty, replaced and multipart objects in several folders."""
    stored = {f"a/{number % 7}/{number}": noise(number, number * 37) for number in range(120)}
    for key, content in [("a/1/1", b"replaced later"), *stored.items()]:
        assert store.put(key, content) is None
    stored["parts"] = noise("parts", 20 * MIB)
    store.s3.upload_fileobj(io.BytesIO(stored["parts"]), "runs", "parts")
    return stored


def start_release(store, release):
    store.start(**release)
    store.s3.create_bucket(Bucket="runs")
    store.eventually(lambda: store.put("first", b"") is None)
    store.s3.delete_object(Bucket="runs", Key="first")


def test_a_full_disk_refuses_writes_and_takes_them_again_after_deletions(store):
    store.mount("-t", "tmpfs", "-o", "size=100M", "tmpfs")
    store.start("100Mi")
    stored, refusal = fill(store)
    assert refusal == "QuotaExceeded"
    assert sum(map(len, stored.values())) > 60 * MIB
    assert store.metric("refused_writes_total") == 1
    assert store.metric("used_bytes") > 0.9 * store.metric("capacity_bytes")
    with pytest.raises(botocore.exceptions.ClientError, match="QuotaExceeded"):
        store.s3.copy_object(Bucket="runs", Key="copy", CopySource=f"runs/{next(iter(stored))}")
    assert store.put(RECORD, b"deleted") is None

    stored = delete(store, stored, list(stored)[::4])
    store.eventually(lambda: store.put("again", noise(0, 8 * MIB)) is None)
    assert store.contents() == stored | {RECORD: b"deleted", "again": noise(0, 8 * MIB)}


def test_the_network_reaches_only_signed_s3_requests_and_the_metrics_that_were_asked_for(store):
    store.start()
    listening = subprocess.run(["ss", "-Hltun"], stdout=subprocess.PIPE, text=True, check=True).stdout
    addresses = [line.split()[4].rsplit(":", 1) for line in listening.splitlines()]
    assert sorted(port for host, port in addresses if host not in ("127.0.0.1", "[::1]")) == ["8333", "9090"]

    assert store.put("a b+%é", b"signed") is None
    link = store.s3.generate_presigned_url("get_object", {"Bucket": "runs", "Key": "a b+%é"})
    assert store.http("GET", link) == (200, "signed")
    for method, path in [("GET", "/runs"), ("PUT", "/runs/b"), ("GET", "/status"), ("POST", "/"), ("OPTIONS", "/")]:
        assert store.http(method, f"http://127.0.0.1:8333{path}")[0] == 403, (method, path)
    for keys, code in [(("test-key", "wrong"), "SignatureDoesNotMatch"), (("wrong", "wrong"), "InvalidAccessKeyId")]:
        with pytest.raises(botocore.exceptions.ClientError, match=code):
            store.client(*keys).list_objects_v2(Bucket="runs")


@pytest.mark.long
def test_a_full_store_starts_again_and_holds_more_when_its_size_is_raised(store):
    store.start("100Mi")
    stored, refusal = fill(store)
    store.kill()
    store.start("100Mi")
    assert refusal == store.put("more", noise(0, 4 * MIB)) == "QuotaExceeded"
    store.kill()
    store.start("200Mi")
    store.eventually(lambda: store.put("more", noise(0, 40 * MIB)) is None)
    assert store.contents() == stored | {"more": noise(0, 40 * MIB)}


@pytest.mark.long
def test_each_of_twenty_starts_ends_idle_with_all_that_was_written(store):
    for number in range(20):
        store.start()
        store.eventually(lambda key=str(number): store.put(key, key.encode()) is None)
        before = store.cpu_seconds()
        # Idleness is a rate, so it takes time to see. A server that spins uses many times this, even on a busy machine.
        time.sleep(5)
        assert store.cpu_seconds() - before < 0.25, number
        assert store.contents() == {str(key): str(key).encode() for key in range(number + 1)}
        store.kill()


@pytest.mark.long
@pytest.mark.parametrize("is_restarted", [False, True])
def test_what_was_acknowledged_survives_a_power_cut(store, is_restarted):
    """A copy of a loop device's file lacks whatever the file system on it has not yet sent to the device."""
    disk = store.folder / "disk"
    subprocess.run(["mkfs.ext4", "-q", disk, "400M"], check=True)
    store.mount("-o", "loop,commit=600", disk)
    store.start()
    if is_restarted:
        store.restart_seaweedfs_alone()
        store.eventually(lambda: store.put("parts", b"") is None)
    stored = mixed_objects(store)
    store.kill()
    (store.data / "never-synced").write_text("lost")
    subprocess.run(["cp", "--sparse=always", disk, store.folder / "cut"], check=True)

    subprocess.run(["umount", store.data], check=True)
    store.mount("-o", "loop", store.folder / "cut")
    assert not (store.data / "never-synced").exists()
    store.start()
    assert store.contents() == stored


@pytest.mark.long
def test_a_volume_of_the_last_release_opens_whole(store, release):
    start_release(store, release)
    stored = mixed_objects(store)
    stored = delete(store, stored, list(stored)[:10])
    store.kill()
    store.start()
    assert store.contents() == stored
    assert store.put("new", b"new") is None


@pytest.mark.long
def test_a_disk_that_the_last_release_filled_opens_whole_once_it_has_grown(store, release):
    store.mount("-t", "tmpfs", "-o", "size=100M", "tmpfs")
    start_release(store, release)
    stored, _ = fill(store)
    store.kill()
    # That release wrote all of it to one file, and the store keeps room to rewrite its largest file.
    store.mount("-o", "remount,size=250M")
    store.start("250Mi")
    assert store.contents() == stored
    store.eventually(lambda: store.put("new", noise(0, 8 * MIB)) is None)
