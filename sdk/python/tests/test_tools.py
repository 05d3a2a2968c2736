"""How the SDK answers calls. An object in memory stands in for the run, and the MCP server is a real one."""

import asyncio
import collections
import contextvars
import dataclasses
import datetime
import decimal
import functools
import json
import queue
import random
import sys
import threading
import types
from pathlib import Path

import mcp
import pytest
from sandboxrun import SandboxError, ToolError, describe_tools, mcp_tools, spec
from sandboxrun.retry import RequestFailed
from sandboxrun.tools import answerer, failures, mailbox, values
from sandboxrun.tools.tool import checked_tools

RUN = {"metadata": {"name": "run"}, "spec": {"policyName": "default"}}


class StandIn:
    """It is the backend of an `Answerer`, and shows it the states that a test asks for."""

    def __init__(self, tools, loop=None):
        self.writes = queue.Queue()
        self.failures = []
        self.has_bucket = True
        self.cancelled = threading.Event()
        self.last_call = 0
        self.answerer = answerer.Answerer(self, RUN, checked_tools(tools), loop)

    def reply(self, _run, replies):
        if self.failures:
            raise self.failures.pop()
        self.writes.put(replies)

    def upload(self, _policy, file):
        if not self.has_bucket:
            raise SandboxError("there is no bucket")
        return f"hash of {len(file.read())} bytes"

    def cancel(self, _run):
        self.cancelled.set()

    def show(self, ids, tool="f", arguments="{}"):
        calls = [{"id": id, "tool": tool, "argumentsJSON": arguments} for id in ids]
        self.answerer.observe({"status": {"phase": "Running", "calls": calls, "lastCall": max(ids)}})

    def write(self):
        return self.writes.get(timeout=20)

    def call(self, tool="f", /, **arguments):
        self.last_call += 1
        self.show([self.last_call], tool, json.dumps(arguments))
        [reply] = self.write()
        return json.loads(reply["valueJSON"]) if "valueJSON" in reply else f"error: {reply['error']}"


@pytest.fixture
def serve():
    made = []

    def start(tools, loop=None):
        made.append(StandIn(tools if isinstance(tools, dict) else {"f": tools}, loop))
        return made[-1]

    yield start
    for each in made:
        each.answerer.close()


def random_value(chance, depth):
    text = "".join(chance.choices('a"\\\0\x7f\x85<é\u2028\uffff😀', k=chance.randrange(4)))
    scalars = [
        None,
        True,
        text,
        chance.getrandbits(200) - 2**199,
        chance.random() * 10.0 ** chance.randint(-320, 300),
        -0.0,
    ]
    if depth == 0 or chance.random() < 0.4:
        return chance.choice(scalars)
    items = [random_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return chance.choice([items, {f"{text}{-at}": item for at, item in enumerate(items)}])


def test_any_json_value_comes_back_the_same_from_printable_ascii():
    chance = random.Random(7)
    for _ in range(500):
        value = {"value": random_value(chance, 4)}
        text = values.encode_value(value)
        assert text.isascii() and text.isprintable()
        assert repr(values.decode_arguments(text)) == repr(value)
    assert values.encode_value((1, collections.Counter("a"))) == '[1,{"a":1}]'


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([{"a": float("nan")}], "value[0]['a'] is nan"),
        (b"", "of type bytes"),
        ({1: 2}, "key of type int"),
        ({1}, "of type set"),
        ("\ud83d\ude00", "lone surrogate"),
        ({"\udc80": 1}, "lone surrogate"),
        (datetime.date(2026, 1, 1), "of type date"),
        (decimal.Decimal("0.1"), "of type Decimal"),
        (dataclasses.make_dataclass("Order", [])(), "of type Order"),
        (collections.namedtuple("Row", "a")(1), "of type Row"),
        (CYCLE, "contains itself"),
        ([10**5000], "digits"),
    ],
    ids=lambda _: "",
)
def test_a_value_that_would_change_fails_with_the_cause(serve, value, cause):
    assert cause in serve(lambda: value).call()


def query(database, table, limit=10, /, order="id", *rest, tenant, key="default-secret", **filters) -> list[int]:
    """Reads rows."""
    return [database, table, limit, order, tenant, filters]


def logged(function):
    return functools.wraps(function)(lambda *args, **options: function(*args, **options))


BOUND = functools.partial(query, "bound-secret", tenant="bound-secret")


@pytest.mark.parametrize(
    "tool",
    [
        BOUND,
        logged(BOUND),
        functools.update_wrapper(functools.partial(query, "bound-secret", tenant="bound-secret"), query),
        functools.partial(logged(functools.partial(logged(query), tenant="bound-secret")), "bound-secret"),
        types.MethodType(functools.partial(query, tenant="bound-secret"), "bound-secret"),
        type("Callable", (str,), {"__call__": functools.partialmethod(query, tenant="bound-secret")})("bound-secret"),
    ],
    ids=["plain", "decorated", "named", "nested", "method", "object"],
)
def test_a_call_cannot_set_what_a_partial_has_bound(serve, tool):
    run = serve(tool)
    assert run.call(table="t", colour="red") == ["bound-secret", "t", 10, "id", "bound-secret", {"colour": "red"}]
    for name in ("tenant", "database"):
        assert f"has no parameter '{name}'" in run.call(table="t", **{name: "mine"})
    assert run.call(limit=1) == "error: f() needs the argument 'table'"

    built = spec.build("", "default", {"tools": {"f": tool}}, None)
    assert built["tools"] == [{"name": "f", "parameters": ["table", "limit", "order"]}]
    assert "def f(table, limit = 10, order = ..., *, key = ..., **filters) -> list[int]:" in describe_tools({"f": tool})
    assert "secret" not in describe_tools({"f": tool})


def test_a_prompt_has_the_docstring_and_says_how_to_import():
    text = describe_tools({"rows": BOUND})
    assert "from agent_tools import rows" in text and text.endswith(':\n    """Reads rows."""')


@pytest.mark.parametrize("tools", [{"a-b": len}, {"_a": len}, {"ToolError": len}, {"a": 1}, [len]])
def test_a_bad_tool_is_refused_before_any_request(tools):
    with pytest.raises((TypeError, ValueError), match="tool"):
        spec.build("", "default", {"tools": tools}, None)


def test_an_unknown_tool_or_argument_reaches_nothing(serve):
    run = serve(lambda a=1: pytest.fail("it was called"))
    assert run.call("__class__") == "error: the run has no such tool"
    assert run.call(b=1) == "error: f() has no parameter 'b'; it has a"
    assert "arguments['a'] is inf" in run.call(a=float("inf"))


@pytest.mark.parametrize("kind", [KeyError, SystemExit, asyncio.CancelledError])
@pytest.mark.parametrize("is_async", [False, True])
def test_only_the_agent_sees_an_exception_and_the_next_call_is_answered(serve, caplog, kind, is_async):
    def plain(fails):
        if fails:
            raise kind("secret")

    async def awaited(fails):
        plain(fails)

    run = serve(awaited if is_async else plain)
    assert run.call(fails=True) == f"error: {failures.HIDDEN}"
    assert run.call(fails=False) is None
    assert "call 1 of run run to the tool f failed" in caplog.text and kind.__name__ in caplog.text


def test_messages_stay_text(serve, caplog):
    def fail(for_code):
        raise (ToolError if for_code else ValueError)("a\nb\x1b[2J" + "c" * 5000)

    run = serve(fail)
    assert run.call(for_code=True) == "error: a b\ufffd[2J" + "c" * (4096 - 7)
    run.call(for_code=False)
    assert "ValueError: a\nb\ufffd[2J" in caplog.text


def test_calls_that_wait_together_run_at_once_and_share_a_write(serve, monkeypatch):
    monkeypatch.setattr(mailbox, "LINGER_SECONDS", 20)
    run = serve(threading.Barrier(128, timeout=20).wait)
    run.show(range(1, 129))
    assert sorted(reply["id"] for reply in run.write()) == list(range(1, 129))


def test_a_slow_call_does_not_hold_back_anothers_reply(serve):
    release = threading.Event()
    waits = iter([False, True])
    run = serve(lambda: next(waits) and release.wait(20))
    run.show([1, 2])
    assert [reply["valueJSON"] for reply in run.write()] == ["false"]
    release.set()
    assert [reply["valueJSON"] for reply in run.write()] == ["false", "true"]


def test_an_older_state_repeats_no_call_and_loses_no_reply(serve, monkeypatch):
    monkeypatch.setattr(mailbox, "REWRITE_SECONDS", 0.01)
    ran = []
    run = serve(lambda: ran.append("f"))
    for ids in ([1], [2]):
        run.show(ids)
        while [reply["id"] for reply in run.write()] != ids:
            pass

    run.failures += [RequestFailed("lost", is_transient=True)]
    for ids in ([1], [2]):
        run.show(ids)
    run.answerer.observe({"status": {"phase": "Failed", "calls": [{"id": 3, "tool": "f", "argumentsJSON": "{}"}]}})
    while run.failures or not run.writes.empty():
        run.write()
    assert (run.write(), ran) == ([{"id": 2, "valueJSON": "null"}], ["f", "f"])


def test_replies_that_do_not_fit_are_uploaded_or_wait_for_room(serve, monkeypatch):
    monkeypatch.setattr(mailbox, "LINGER_SECONDS", 20)
    run = serve(lambda count=30_000: "<" * count)
    run.show([1, 2])
    assert sorted(reply.get("sha256", "inline") for reply in run.write()) == ["hash of 30002 bytes", "inline"]

    run.has_bucket = False
    run.show([3, 4])
    [first] = run.write()
    run.show([7 - first["id"]])
    assert [reply["id"] for reply in run.write()] == [7 - first["id"]]

    run.last_call = 4
    assert "has 50002 bytes" in run.call(count=50_000)


def test_a_run_whose_replies_are_refused_is_cancelled(serve, monkeypatch):
    monkeypatch.setattr(answerer, "MAX_REFUSALS", 2)
    run = serve(lambda: 1)
    run.failures += [RequestFailed("you may not patch runs", status=403)] * 2
    run.show([1])
    assert run.cancelled.wait(20)
    with pytest.raises(SandboxError, match="could not be answered: you may not patch runs"):
        run.answerer.observe({"status": {"phase": "Failed", "reason": "Cancelled"}})


async def test_an_async_tool_runs_on_the_callers_loop_in_its_context_and_ends_with_the_run(serve):
    user = contextvars.ContextVar("user")
    user.set("zoe")
    seen = asyncio.Queue()

    async def tool():
        seen.put_nowait((asyncio.get_running_loop(), user.get()))
        try:
            await asyncio.sleep(60)
        finally:
            seen.put_nowait("ended")

    run = serve(tool, asyncio.get_running_loop())
    run.show([1])
    assert await seen.get() == (asyncio.get_running_loop(), "zoe")
    run.answerer.close()
    assert await asyncio.wait_for(seen.get(), 20) == "ended"


async def test_an_mcp_servers_tools_are_called_and_described(serve, caplog):
    server = mcp.StdioServerParameters(command=sys.executable, args=[str(Path(__file__).with_name("mcp_server.py"))])
    async with mcp.Client(server) as client:
        tools = await mcp_tools(client)
        assert list(await mcp_tools(client.session)) == list(tools) == ["find_order", "greet", "picture"]
        run = serve(
            tools | {"closed": functools.partial(tools["find_order"], status="closed")}, asyncio.get_running_loop()
        )

        def call(tool, **arguments):
            return asyncio.to_thread(run.call, tool, **arguments)

        assert await call("find_order", customer=3 * 10**6 + 1) == {
            "id": (3 * 10**6 + 1) ** 3,
            "status": "open",
            "note": None,
        }
        assert await call("greet", name="Zoë") == "Hello, Zoë"
        assert await call("picture") == [{"type": "image", "data": "cG5n", "mimeType": "image/png"}]
        assert "no such customer" in await call("find_order", customer=-1)
        assert "no parameter 'status'" in await call("closed", customer=1, status="open")

        # A blocking run works in another thread, and fails at once in the thread of the client's loop.
        assert await asyncio.to_thread(lambda: serve(tools).call("greet", name="a")) == "Hello, a"
        assert failures.HIDDEN in serve(tools).call("greet", name="a") and "use AsyncSandbox" in caplog.text

    assert 'def find_order(customer, status = ...):\n    """Finds a customer\'s order.' in describe_tools(tools)
