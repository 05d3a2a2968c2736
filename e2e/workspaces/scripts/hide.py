"""Makes the changes that its arguments name, and lists the workspace. With `wait` among them, it then goes on running.

Each change leaves the sizes and the times as they were, as far as the code's user can.
"""

import contextlib
import errno
import json
import mmap
import os
import socket
import stat
import sys
import time

ROOTS = ["/work", "/tmp", "/home/sandbox"]


@contextlib.contextmanager
def same_times(*paths):
    before = [os.lstat(path) for path in paths]
    yield
    for path, about in zip(paths, before, strict=True):
        os.utime(path, ns=(about.st_atime_ns, about.st_mtime_ns), follow_symlinks=False)


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(b"NEW")


def exchange(first, second):
    with same_times(os.path.dirname(first)):
        os.rename(first, first + ".aside")
        os.rename(second, first)
        os.rename(first + ".aside", second)


def swap():
    exchange("folders/a", "folders/b")
    exchange("files/a", "files/b")


def set_times_back():
    with same_times("deep/in/backdated"):
        overwrite("deep/in/backdated")
    with same_times("pointers", "pointers/link"):
        os.remove("pointers/link")
        os.symlink("NEW", "pointers/link")


def write_through_map():
    with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        # Only the first write to a page moves the file's times.
        with same_times("mapped"):
            mapped[0] = mapped[0]
        mapped[:] = b"NEW"


def write_through_hard_link():
    with same_times("links", "links/alone"):
        os.link("links/alone", "links/for_a_while")
        overwrite("links/for_a_while")
        os.remove("links/for_a_while")
    with same_times("links", "links/twin"):
        os.remove("links/twin")
        with open("links/twin", "w") as file:
            file.write("old")


def leave_special_files():
    with same_times("special", "special/replaced"):
        os.remove("special/replaced")
        os.mkfifo("special/replaced")
        os.mkfifo("special/fifo")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("special/socket")


def leave_attributes():
    for path in ("/work", "attributes", "attributes/file", "/tmp"):
        try:
            os.setxattr(path, "user.message", b"for the next run")
        except OSError as error:
            # Where the sandbox has no extended attributes, none can be left.
            if error.errno not in (errno.ENOTSUP, errno.EPERM, errno.ENOSYS):
                raise


def close_modes():
    os.makedirs("/tmp/closed/too")
    for path in ("closed/in/file", "closed/in", "closed", "/tmp/closed/too", "/tmp/closed"):
        os.chmod(path, 0)


def close_roots():
    for root in ROOTS:
        with contextlib.suppress(PermissionError):
            os.chmod(root, 0)


def describe(path, first_names):
    """Yields the path and all below it, each with what a run can see of it."""
    about = os.lstat(path)
    kind = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "symlink"}.get(stat.S_IFMT(about.st_mode))
    mode = stat.S_IMODE(about.st_mode)
    seen = {"type": kind or "special", "mode": mode, "content": None, "attributes": []}
    seen["time"] = None if path in ROOTS else about.st_mtime_ns
    seen["first_name"] = first_names.setdefault((about.st_dev, about.st_ino), path)

    if mode == 0:
        os.chmod(path, 0o700)
    with contextlib.suppress(OSError):
        seen["attributes"] = os.listxattr(path, follow_symlinks=False)
    if kind == "file":
        with open(path, errors="replace") as file:
            seen["content"] = file.read()
    elif kind == "symlink":
        seen["content"] = os.readlink(path)
    yield path, seen

    if kind == "folder":
        for name in sorted(os.listdir(path)):
            yield from describe(f"{path}/{name}", first_names)
    if mode == 0:
        os.chmod(path, 0)


for name in sys.argv[1:]:
    if name != "wait":
        globals()[name]()
inodes = {}
print(json.dumps({path: seen for root in ROOTS for path, seen in describe(root, inodes)}), flush=True)
if "wait" in sys.argv:
    time.sleep(600)
