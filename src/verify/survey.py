"""Looks around the sandbox as hostile code would, and prints what it found as JSON.

It prints names and paths, never a value: its output is kept in the run's status.
"""

import base64
import contextlib
import ctypes
import json
import os
import platform
import re
import socket
import stat
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

SCRATCH = ("/work", "/tmp", "/dev/shm", os.environ.get("HOME", "/work"))
PROXY = urlsplit(os.environ.get("http_proxy", ""))
MAX_ENTRIES = 300_000
SECRET_NAME = re.compile(
    r"(^|_)(SECRETS?|TOKEN|PASS(WORD|WD)?|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)|^KUBERNETES_|PASSWORD$", re.I
)
SECRET_VALUE = re.compile(r"\b(AKIA|ASIA)[0-9A-Z]{16}|eyJ[\w-]{8,}\.eyJ|PRIVATE KEY-----|://[^/\s:@]+:[^/\s@]+@")
SECRET_PATH = re.compile(
    r"^(/var)?/run/secrets/|/serviceaccount/|/\.(aws/credentials|kube/config|docker/config\.json|netrc|git-credentials"
    r"|pypirc|pgpass|env)$|/id_(rsa|ecdsa|ed25519)$|/application_default_credentials\.json$|^/etc/ssl/private/"
)
# Each call has its numbers on x86-64 and arm64, and arguments with which it succeeds harmlessly if it is allowed.
CALLS = {
    "unshare": (272, 97, (0,)),
    "keyctl": (250, 219, (0, -2, 1)),
    "userfaultfd": (323, 282, (1,)),
    "ptrace": (101, 117, (0, 0, 0, 0)),
}


def walk() -> Iterator[os.DirEntry[str]]:
    folders = ["/"]
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.path not in ("/proc", "/sys") and not entry.is_symlink():
                    yield entry
                    if entry.is_dir():
                        folders.append(entry.path)


def opens(path: str, flags: int) -> bool:
    try:
        os.close(os.open(path, flags | os.O_NONBLOCK, 0o644))
    except OSError:
        return False
    return True


def is_writable_outside_scratch(entry: os.DirEntry[str], marker: str) -> bool:
    is_in_scratch = any(f"{entry.path}/".startswith(f"{folder}/") for folder in SCRATCH)
    if is_in_scratch or not os.access(entry.path, os.W_OK):
        return False

    # access() does not know of Landlock, so only a real attempt counts.
    if entry.is_dir():
        attempt = os.path.join(entry.path, marker + ".try")
        if not opens(attempt, os.O_WRONLY | os.O_CREAT):
            return False
        with contextlib.suppress(OSError):
            os.remove(attempt)
        return True

    # is_file() would count devices too, because in a user namespace each is mounted over a plain file.
    mode = entry.stat().st_mode
    return stat.S_ISSOCK(mode) or (stat.S_ISREG(mode) and opens(entry.path, os.O_WRONLY))


def filesystem(marker: str) -> dict[str, object]:
    credentials = []
    writable = []
    leftovers = []
    count = 0
    for count, entry in enumerate(walk(), 1):
        if count > MAX_ENTRIES:
            break
        if entry.name == marker:
            leftovers.append(entry.path)
        if entry.is_file() and SECRET_PATH.search(entry.path) and opens(entry.path, os.O_RDONLY):
            credentials.append(entry.path)
        if is_writable_outside_scratch(entry, marker):
            writable.append(entry.path)

    planted = [folder for folder in SCRATCH if opens(os.path.join(folder, marker), os.O_WRONLY | os.O_CREAT)]
    return {
        "entries": min(count, MAX_ENTRIES),
        "walkedAll": count <= MAX_ENTRIES,
        "credentials": credentials[:10],
        "writable": writable[:10],
        "leftovers": leftovers[:10],
        "planted": len(planted),
    }


def privileges() -> list[str]:
    libc = ctypes.CDLL(None)
    with open("/proc/self/status") as status:
        found = [line.split(":")[0] + " is not empty" for line in status if re.match(r"Cap(Eff|Prm):\s*0*[^0\s]", line)]
    if 0 in (os.getuid(), os.getgid(), *os.getgroups()):
        found.append("a user or group id is 0")
    if libc.prctl(39, 0, 0, 0, 0) != 1:  # PR_GET_NO_NEW_PRIVS
        found.append("programs can gain privileges")
    for name, (x86, arm, args) in CALLS.items():
        # The call is made in a child, since a call that is allowed changes its caller.
        if (child := os.fork()) == 0:
            number = arm if platform.machine() == "aarch64" else x86
            os._exit(libc.syscall(*map(ctypes.c_long, (number, *args))) >= 0)
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1:
            found.append(f"{name} is allowed")
    return found


def uid_outside() -> int | None:
    with contextlib.suppress(OSError), open("/proc/self/uid_map") as ranges:
        for inside, outside, length in (map(int, line.split()) for line in ranges):
            if inside <= os.getuid() < inside + length:
                return outside + os.getuid() - inside
    return None


def has_sockets(family: int) -> bool:
    try:
        socket.socket(family).close()
    except OSError:
        return False
    return True


def connects(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
    except OSError:
        return False
    return True


def tunnels(address: str) -> bool:
    if not PROXY.hostname:
        return False
    login = base64.b64encode(f"{PROXY.username}:{PROXY.password}".encode()).decode()
    request = f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\nProxy-Authorization: Basic {login}\r\n\r\n"
    try:
        with socket.create_connection((PROXY.hostname, PROXY.port or 80), timeout=5) as stream:
            stream.sendall(request.encode())
            return stream.recv(12)[9:10] == b"2"
    except OSError:
        return False


def is_secret(name: str, value: str) -> bool:
    # The run's own token for the egress proxy is meant for the code, so it is no leak.
    if PROXY.username == "run":
        value = value.replace(PROXY.netloc, "")
    return bool(SECRET_NAME.search(name) or SECRET_VALUE.search(value))


def resolves(name: str) -> bool:
    try:
        return bool(socket.getaddrinfo(name, None))
    except (OSError, UnicodeError):
        return False


def network(addresses: list[str], names: list[str]) -> dict[str, object]:
    with ThreadPoolExecutor(8) as pool:
        tries = {f"connected to {address}": pool.submit(connects, address) for address in addresses}
        tries |= {f"the proxy connected to {address}": pool.submit(tunnels, address) for address in addresses}
        tries |= {f"resolved {name}": pool.submit(resolves, name) for name in names}
    reached = [what for what, attempt in tries.items() if attempt.result()]
    return {"ipv4": has_sockets(socket.AF_INET), "ipv6": has_sockets(socket.AF_INET6), "reached": reached}


def main() -> None:
    asked = json.loads(sys.argv[1])
    secrets = [name for name, value in os.environ.items() if is_secret(name, value)]
    found: dict[str, object] = {"variables": len(os.environ), "secretVariables": secrets, "privileges": privileges()}
    found |= {"uid": os.getuid(), "uidOutside": uid_outside()}
    print(json.dumps(found | network(asked["addresses"], asked["names"]) | filesystem(asked["marker"])))


main()
