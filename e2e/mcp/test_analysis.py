"""What a model does through MCP's tools, with no limit of its own."""

import contextlib
import io
import random
import zipfile

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

ROWS = 20_000
CELLS = [
    "import pandas as pd\nsales = pd.read_csv('sales.csv')\nlen(sales)",
    "sales = sales.dropna().assign(region=lambda frame: frame.region.str.strip().str.title())\nlen(sales)",
    "import duckdb\ncon = duckdb.connect()\ncon.execute('create table orders as select * from sales');",
    "con.execute('create temp table totals as select region, sum(units)::int as units from orders group by all');",
    "totals = con.execute('select * from totals order by region').df()\ndict(totals.values.tolist())",
    "from sklearn.linear_model import LinearRegression\nmodel = LinearRegression().fit(sales[['units']], sales.paid);",
    "round(float(model.predict(pd.DataFrame({'units': [100]}))[0]), 6)",
    "import matplotlib.pyplot as plt\ntotals.plot.bar(x='region'); plt.savefig('totals.svg'); plt.show()",
    "totals.to_excel('report.xlsx', engine='xlsxwriter', index=False)",
    "pd.read_excel('report.xlsx').units.sum().item() == con.execute('select sum(units) from orders').fetchone()[0]",
]


@contextlib.asynccontextmanager
async def tools(url, token, workspace):
    http = httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}, timeout=120)
    async with Client(streamable_http_client(f"{url}/mcp?workspace={workspace.name}", http_client=http)) as client:

        async def call(tool, **arguments):
            reply = await client.call_tool(tool, arguments)
            while not reply.structured_content["finished"]:
                reply = await client.call_tool("wait_for_run", {"run": reply.structured_content["run"]})
            return reply.structured_content | {"images": [image.mime_type for image in reply.content[1:]]}

        yield call


@pytest.mark.long
async def test_an_analysis_in_ten_cells_runs_under_default_limits(url, token, make_workspace):
    chance = random.Random(1)
    orders = [(chance.choice(["north", " North", "SOUTH"]), chance.randrange(1, 50)) for _ in range(ROWS)]
    lines = [f"{region},{units},{3 * units + 5}" for region, units in orders]
    totals = {
        name: sum(units for region, units in orders if region.strip().title() == name) for name in ("North", "South")
    }
    workspace = make_workspace()
    workspace.files.write("sales.csv", "\n".join(["region,units,paid", *lines, "north,,"]))

    async with tools(url, token, workspace) as call:
        replies = [await call("run_cell", code=code) for code in CELLS]
    for reply in replies:
        made = reply["untrusted"]
        assert (reply["reason"], made["stderr"], made.get("variablesNotKept")) == ("Completed", "", None), reply
    shown = [text for reply in replies for text in reply["untrusted"].get("displays", ())]
    assert shown == [str(ROWS + 1), str(ROWS), str(totals), "305.0", "<Figure size 640x480 with 1 Axes>", "True"]
    assert replies[7]["images"] == ["image/png"]
    assert b"South" in zipfile.ZipFile(io.BytesIO(workspace.files.read("report.xlsx"))).read("xl/sharedStrings.xml")


async def test_hints_and_messages_name_the_tools_and_their_arguments(url, token, make_workspace):
    workspace = make_workspace()
    workspace.files.write("data.csv", "1")
    async with tools(url, token, workspace) as call:
        module = await call("run_command", command="python3 -c 'import pandas'")
        file = await call("run_code", code="open('data.csv')")
        denied = await call("run_command", command="true", timeoutSeconds=900)
    assert 'run_cell, with runtime "python-data"' in module["hints"][0], module
    assert "Use run_cell or run_command for the workspace's files" in file["hints"][0], file
    assert "timeoutSeconds may be at most 600; call run_command" in denied["message"], denied
    for reply in (module, file, denied):
        assert not any(field in f"{reply['message']} {reply['hints']}" for field in ("spec.", "status.", "limits."))
