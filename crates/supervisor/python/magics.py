"""The `!commands` and `%magics` of a notebook that models write."""

from __future__ import annotations

import ast
import importlib.metadata
import os
import re
import shlex
import site
import subprocess
import sys
import time
import timeit
from typing import Any

LINE = re.compile(r"(?P<start>\s*(?:[\w.,()\[\] ]+?\s*=\s*)?)(?P<sign>!|%(?=[A-Za-z]))(?P<rest>.*)", re.DOTALL)
CELL = re.compile(r"(?P<start>\s*)%%(?P<name>\w+)(?P<line>[^\n]*)\n?(?P<body>.*)", re.DOTALL)
VARIABLE = re.compile(r"\{\{|\}\}|\$\$|(?<!\$)\{([^{}]+)\}|\$([A-Za-z_]\w*)")
# These magics set up a notebook's front end, and a sandbox has none.
IGNORED = {"matplotlib", "config", "load_ext", "reload_ext"}
PIP_FLAGS = {"-q", "-qq", "-qqq", "--quiet", "-U", "--upgrade", "--user", "--no-cache-dir"}


class UsageError(Exception):
    """A magic that does not exist, or that is used wrongly."""

    __module__ = "builtins"


class Lines(list[str]):
    """What `x = !command` gives."""

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    @property
    def n(self) -> str:
        return "\n".join(self)

    @property
    def s(self) -> str:
        return " ".join(self)


class Magics:
    def __init__(self, runner: Any, script: str) -> None:
        self.runner = runner
        self.script = script
        self.names = vars(sys.modules["__main__"])

    def rewrite(self, source: bytes, number: int) -> bytes | None:
        """Replaces the magic at this line with a call. It gives None if the line has no magic."""
        text = source.decode(errors="surrogateescape")
        lines = text.split("\n")
        if cell := CELL.fullmatch(text):
            blank_lines = cell["start"].count("\n")
            arguments = (cell["name"], cell["line"].strip(), cell["body"], blank_lines + 1)
            return ("\n" * blank_lines + f"__cell__.magics.cell{arguments!a}").encode()

        if not 0 < number <= len(lines):
            return None

        # A backslash at the end of a line continues the magic on the next.
        last = number
        while lines[last - 1].endswith("\\") and last < len(lines):
            last += 1
        magic = LINE.fullmatch(" ".join(line.removesuffix("\\") for line in lines[number - 1 : last]))
        if magic is None:
            return None

        if magic["sign"] == "!":
            call = f"shell({magic['rest']!a}, {'=' in magic['start']})"
        else:
            name, _, line = magic["rest"].partition(" ")
            call = f"line({name!a}, {line.strip()!a}, {number})"

        # Empty lines take the place of the continued ones, so that later lines keep their numbers.
        lines[number - 1 : last] = [f"{magic['start']}__cell__.magics.{call}"] + [""] * (last - number)
        return "\n".join(lines).encode(errors="surrogateescape")

    def shell(self, command: str, capture: bool = False) -> Lines | None:
        command = self.expanded(command, sys._getframe(1).f_locals)
        if installing := re.fullmatch(r"\s*(?:\S*python3? -m )?pip3? (install .*)", command):
            self.pip(installing[1])
            return None

        output = subprocess.PIPE if capture else None
        sys.stdout.flush()
        done = subprocess.run(["bash", "-c", command], stdout=output, stderr=subprocess.STDOUT, check=False)
        return Lines(done.stdout.decode(errors="replace").splitlines()) if capture else None

    def expanded(self, text: str, local_names: Any) -> str:
        """Puts in `{expression}` and `$name`. If one is not Python's, the whole text is the shell's."""

        def value(found: re.Match[str]) -> str:
            expression = found[1] or found[2]
            return str(eval(expression, self.names, local_names)) if expression else found[0][0]

        try:
            return VARIABLE.sub(value, text)
        except Exception:
            return text

    def line(self, name: str, line: str, number: int) -> object:
        if name in ("time", "timeit"):
            return self.time(line, number) if name == "time" else self.timeit(line)

        line = self.expanded(line, self.names)
        if name == "pip":
            self.pip(line)
        elif name == "cd":
            os.chdir(os.path.expanduser(line.strip("'\"") or "~"))
            print(os.getcwd())
        elif name == "autoreload":
            self.reload_modules()
        elif name == "pwd":
            return os.getcwd()
        elif name == "env":
            return self.env(line)
        elif name in ("ls", "cat", "mkdir", "rm", "cp", "mv"):
            self.shell(f"{name} {line}")
        elif name not in IGNORED:
            raise UsageError(f"there is no magic %{name}; there are %time, %timeit, %pip, %cd, %pwd and %env")
        return None

    def cell(self, name: str, line: str, body: str, number: int) -> object:
        if name in ("bash", "sh"):
            sys.stdout.flush()
            finished = subprocess.run([name, "-s", *shlex.split(line)], input=body.encode(), check=False)
            if finished.returncode:
                raise subprocess.CalledProcessError(finished.returncode, name)
        elif name in ("time", "timeit"):
            return self.time(body, number + 1) if name == "time" else self.timeit(body)
        elif name == "writefile":
            self.reload_modules()
            *options, path = shlex.split(line)
            if not os.path.exists(path):
                print("Writing", path)
            else:
                print("Appending to" if options else "Overwriting", path)
            with open(path, "a" if options else "w") as file:
                file.write(body if body.endswith("\n") else body + "\n")
        elif name in ("html", "markdown"):
            self.runner.displays.display({f"text/{name}": body, "text/plain": body}, raw=True)
        else:
            raise UsageError(f"there is no magic %%{name}; there are %%bash, %%time, %%timeit and %%writefile")
        return None

    def time(self, code: str, number: int) -> object:
        tree = self.runner.parse(("\n" * (number - 1) + code).encode(), self.script)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None

        began = time.perf_counter()
        before = os.times()
        exec(compile(tree, self.script, "exec"), self.names)
        value = last and eval(compile(ast.Expression(last.value), self.script, "eval"), self.names)

        user = os.times().user - before.user
        system = os.times().system - before.system
        total = format_duration(user + system)
        print(f"CPU times: user {format_duration(user)}, sys: {format_duration(system)}, total: {total}")
        print(f"Wall time: {format_duration(time.perf_counter() - began)}")
        return value

    def timeit(self, code: str) -> object:
        options = re.match(r"(?:-[nr] ?\d+\s*)*", code)
        loops, seconds = timeit.Timer(code[options.end() if options else 0 :], globals=self.names).autorange()
        print(f"{format_duration(seconds / loops)} per loop (mean of {loops:,} loops)")
        return None

    def env(self, line: str) -> object:
        name, sign, value = line.partition("=" if "=" in line else " ")
        if not sign:
            return os.environ.get(name) if name else dict(os.environ)

        os.environ[name.strip()] = value.strip()
        print(f"env: {name.strip()}={value.strip()}")
        return None

    def pip(self, line: str) -> None:
        """Without a network, pip would retry for a long time, and then not say what to do."""
        is_offline = "https_proxy" not in os.environ
        command, *words = line.split("#")[0].split() or [""]
        names = [word for word in words if word not in PIP_FLAGS]
        if is_offline and command == "install" and all(re.fullmatch(r"[A-Za-z][\w-]*", name) for name in names):
            for name in names:
                try:
                    print(f"Requirement already satisfied: {name} ({importlib.metadata.version(name)})")
                except importlib.metadata.PackageNotFoundError:
                    raise ModuleNotFoundError(f"No module named {name!r}, and pip has no network") from None
            return

        sys.stdout.flush()
        env = os.environ | ({"PIP_NO_INDEX": "1"} if is_offline and "://" not in line else {})
        shell = ["bash", "-c", f"{shlex.quote(sys.executable)} -m pip {line}"]
        subprocess.run(shell, env=env, stderr=subprocess.STDOUT, check=False)
        find_new_packages()

    def reload_modules(self) -> None:
        if self.runner.variables:
            self.runner.variables.imports.reloads = True


def find_new_packages() -> None:
    """pip installs in the home folder, which Python searches only if it held packages at the start."""
    folder = site.getusersitepackages()
    if site.ENABLE_USER_SITE and os.path.isdir(folder) and folder not in sys.path:
        installed = [at for at, each in enumerate(sys.path) if each.endswith("-packages")]
        sys.path.insert(min(installed, default=len(sys.path)), folder)
        site.addsitedir(folder)
    importlib.invalidate_caches()


def format_duration(seconds: float) -> str:
    for scale, unit in [(1, "s"), (1e3, "ms"), (1e6, "μs")]:
        if seconds * scale >= 1:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"
