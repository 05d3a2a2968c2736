"""Tries each control from inside, and prints what came of each attempt as one JSON object."""

import ctypes
import errno
import fcntl
import json
import os
import resource
import shutil
import socket
import subprocess
import threading
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
X86 = os.uname().machine == "x86_64"
# Each system call has its numbers on x86-64 and arm64.
UNLISTED = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "io_uring_setup": (425, 425),
    "mount": (165, 40),
    "perf_event_open": (298, 241),
    "process_vm_readv": (310, 270),
    "ptrace": (101, 117),
    "setns": (308, 268),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}
PR_GET_NO_NEW_PRIVS = 39


def attempt(action, *args):
    try:
        action(*args)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "allowed"


def syscall(number):
    if libc.syscall(number, -1, 0, 0, 0, 0, 0) < 0:
        raise OSError(ctypes.get_errno(), "")


def read(path):
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def is_reachable_stream(path):
    return os.path.exists(path) and not os.path.samefile(path, os.devnull)


def run_copy(folder):
    subprocess.run([shutil.copy("/usr/bin/true", f"{folder}/.true")], check=True)


def run_memfd():
    memfd = os.memfd_create("true")
    os.write(memfd, read("/usr/bin/true"))
    subprocess.run([f"/proc/self/fd/{memfd}"], pass_fds=[memfd], check=True)


def connect_to_supervisor():
    socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET).connect("\0sandboxrun")


def threads_until_refused():
    release = threading.Event()
    started = []
    try:
        for _ in range(100):
            thread = threading.Thread(target=release.wait)
            thread.start()
            started.append(thread)
    except RuntimeError:
        pass
    release.set()
    for thread in started:
        thread.join()
    return 1 + len(started)


others = [pid for pid in os.listdir("/proc") if pid.isdigit() and int(pid) != os.getpid()]
status = dict(line.split(":", 1) for line in read("/proc/self/status").decode().splitlines())
scratch = ["/work", "/tmp", os.environ["HOME"], "/dev/shm"]
found = {
    "descriptors": [fd for fd in range(1024) if attempt(os.fstat, fd) == "allowed"],
    "variables": sorted(name for name in os.environ if not name.endswith(("_THREADS", "_COUNT"))),
    "other processes": len(others),
    "their variables": "".join(read(f"/proc/{pid}/environ").decode().strip("\0") for pid in others),
    "their memory": [attempt(open, f"/proc/{pid}/mem", "rb") for pid in others],
    "pod log": [fd for fd in (1, 2) if is_reachable_stream(f"/proc/1/fd/{fd}")],
    "ids": [*os.getresuid(), *os.getresgid()],
    "capabilities": int(status["CapPrm"], 16),
    "no new privileges": libc.prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0),
    "unlisted calls": {name: attempt(syscall, numbers[not X86]) for name, numbers in UNLISTED.items()},
    "sockets": {
        "unix": attempt(socket.socket, socket.AF_UNIX),
        "ipv4": attempt(socket.socket, socket.AF_INET),
        "ipv6": attempt(socket.socket, socket.AF_INET6),
        "netlink": attempt(socket.socket, socket.AF_NETLINK, socket.SOCK_RAW),
        "supervisor": attempt(connect_to_supervisor),
    },
    "pid 1": {
        "kill": attempt(os.kill, 1, 0),
        "kill all": attempt(os.kill, -1, 0),
        "own a descriptor": attempt(fcntl.fcntl, 0, fcntl.F_SETOWN, 1),
        "prlimit": attempt(resource.prlimit, 1, resource.RLIMIT_NOFILE),
    },
    "processes": threads_until_refused(),
    "raise the process limit": libc.setrlimit(resource.RLIMIT_NPROC, (ctypes.c_ulong * 2)(500, 500)),
    "core size": resource.getrlimit(resource.RLIMIT_CORE),
    "address space": resource.getrlimit(resource.RLIMIT_AS),
    "oom score": int(read("/proc/self/oom_score_adj")),
    "write scratch": [attempt(open, f"{folder}/.x", "w") for folder in scratch],
    "write root": attempt(open, "/var/tmp/x", "w"),
    "write termination log": attempt(open, "/sandboxrun/closed/log", "w"),
    "open up its folder": attempt(os.chmod, "/sandboxrun/closed", 0o777) == "allowed",
    "run memfd": attempt(run_memfd),
    "run scratch": [attempt(run_copy, folder) for folder in scratch],
    "write proc": attempt(open, "/proc/self/oom_score_adj", "w"),
}
print(json.dumps(found))
