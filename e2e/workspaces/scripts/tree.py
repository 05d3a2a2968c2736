"""Lists the working folder, changes it at random, and lists it again. Usage: tree.py SEED STEPS"""

import hashlib
import json
import mmap
import os
import random
import shutil
import stat
import sys

NAMES = [
    b"a",
    b"b",
    b"c.txt",
    b"with space",
    b"new\nline",
    b"\xff\xfe",
    "\u58f2\u4e0a".encode(),
    b".hidden",
    b"-r",
    b"x" * 200,
]
ACTIONS = (
    ["write"] * 4 + ["folder"] * 3 + ["symlink", "link", "rename", "remove", "mode", "time", "disguise", "map", "hole"]
)


def paths():
    return sorted(os.path.join(folder, name) for folder, inner, files in os.walk(b".") for name in inner + files)


def listing():
    """Maps each path to its type and mode, its content, the first name of its inode, and its time."""
    found = {}
    first_names = {}
    for path in paths():
        about = os.lstat(path)
        content = ""
        if stat.S_ISREG(about.st_mode):
            # This keeps the listing itself from giving the supervisor a reason to read the file.
            with open(os.open(path, os.O_RDONLY | os.O_NOATIME), "rb") as file:
                content = hashlib.sha256(file.read()).hexdigest()
        elif stat.S_ISLNK(about.st_mode):
            content = os.readlink(path).hex()
        found[path.hex()] = [
            about.st_mode,
            content,
            first_names.setdefault(about.st_ino, path).hex(),
            about.st_mtime_ns,
        ]
    return found


def step(chance):
    modes = {path: os.lstat(path).st_mode for path in paths()}
    folders = [b".", *(path for path, mode in modes.items() if stat.S_ISDIR(mode))]
    files = [path for path, mode in modes.items() if stat.S_ISREG(mode)]
    new = os.path.join(chance.choice(folders), chance.choice(NAMES))
    old = chance.choice([*modes] or [new])
    file = chance.choice(files or [None])
    action = chance.choice(ACTIONS)
    if (
        action in ("write", "folder", "symlink", "link")
        and new in modes
        and (not stat.S_ISDIR(modes[new]) or chance.random() < 0.1)
        and (action != "link" or not (file or b"").startswith(new))
    ):
        remove(new)
    if action == "write":
        with open(new, "wb") as out:
            out.write(chance.randbytes(chance.choice([0, 9, 3000, 65536, 200_000])))
    elif action == "folder":
        os.mkdir(new)
    elif action == "symlink":
        os.symlink(chance.choice([b"/etc/passwd", b"../nothing", b"a", b"\xff"]), new)
    elif action == "link" and file:
        os.link(file, new)
    elif action == "rename":
        os.rename(old, new)
    elif action == "remove":
        remove(old)
    elif action == "mode" and not stat.S_ISLNK(modes.get(old, stat.S_IFLNK)):
        os.chmod(old, 0o700 | chance.randrange(0o100))
    elif action == "time":
        os.utime(old, ns=(0, chance.randrange(2 << 60)), follow_symlinks=False)
    elif file and (about := os.stat(file)).st_size:
        with open(file, "r+b") as out:
            if action == "hole":
                out.truncate(about.st_size + 300_000)
            elif action == "disguise":
                out.write(chance.randbytes(1))
                out.flush()
                os.utime(file, ns=(about.st_atime_ns, about.st_mtime_ns))
            else:
                with mmap.mmap(out.fileno(), 0) as mapped:
                    mapped[0] = (mapped[0] + 1) % 256


def remove(path):
    (shutil.rmtree if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)


os.umask(0o022)
before = listing()
chance = random.Random(sys.argv[1])
for _ in range(int(sys.argv[2])):
    try:
        step(chance)
    except OSError:
        continue
print(json.dumps([before, listing()]))
