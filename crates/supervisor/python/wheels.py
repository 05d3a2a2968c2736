"""Unpacks wheels into one folder: `wheels.py FOLDER WHEEL...`. It needs no pip, and runs none of their code."""

import errno
import os
import sys
import zipfile

# Python reads `.pth` files only in site folders, which one on PYTHONPATH is not.
READ_PTH_FILES = "import os, site\nsite.addsitedir(os.path.dirname(__file__))\n"


def has_glibc() -> bool:
    try:
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    except (OSError, ValueError):
        return False


def suits_this_python(filename: str) -> bool:
    """Catches a wheel for another interpreter or machine, which would otherwise fail as a puzzling ImportError."""
    pythons, abi, platforms = filename[: -len(".whl")].split("-")[-3:]
    minor = sys.version_info.minor
    suitable = {"py3", f"cp3{minor}", *(f"py3{older}" for older in range(minor + 1))}
    if abi == "abi3":
        suitable.update(f"cp3{older}" for older in range(minor))

    suits_python = not suitable.isdisjoint(pythons.split("."))
    suits_abi = abi in ("none", "abi3", f"cp3{minor}{sys.abiflags}")
    return suits_python and suits_abi and any(map(suits_this_machine, platforms.split(".")))


def suits_this_machine(platform: str) -> bool:
    systems = ("linux", "manylinux" if has_glibc() else "musllinux")
    return platform == "any" or (platform.startswith(systems) and platform.endswith(os.uname().machine))


def destination(member: str) -> str:
    parts = member.split("/")
    if not parts[0] or ".." in parts:
        raise ValueError("it holds a path that leaves its folder")
    if parts[0].endswith(".data") and len(parts) > 2:
        parts = ["bin", *parts[2:]] if parts[1] == "scripts" else parts[2:]
    return os.path.join(*parts)


def unpack(wheel: str, folder: str) -> None:
    filename = os.path.basename(wheel)
    if not filename.endswith(".whl") or filename.count("-") < 4:
        raise ValueError("its name is not that of a wheel")
    if not suits_this_python(filename):
        raise ValueError(f"it was not built for Python 3.{sys.version_info.minor} on {os.uname().machine} Linux")

    with zipfile.ZipFile(wheel) as archive:
        if not any(name.endswith(".dist-info/WHEEL") for name in archive.namelist()):
            raise ValueError("it has no .dist-info/WHEEL file")
        for member in archive.infolist():
            if member.is_dir():
                continue
            member.filename = destination(member.filename)
            path = archive.extract(member, folder)
            unix_mode = member.external_attr >> 16
            if unix_mode & 0o100:
                os.chmod(path, 0o755)


def main(folder: str, *wheels: str) -> None:
    for wheel in wheels:
        try:
            unpack(wheel, folder)
        except Exception as error:
            is_full = isinstance(error, OSError) and error.errno == errno.ENOSPC
            sys.exit("it does not fit in scratch: raise limits.scratchSize" if is_full else str(error)[:500])
        os.remove(wheel)

    if any(name.endswith(".pth") for name in os.listdir(folder)):
        with open(os.path.join(folder, "sitecustomize.py"), "a") as hook:
            hook.write(READ_PTH_FILES)


if __name__ == "__main__":
    main(*sys.argv[1:])
