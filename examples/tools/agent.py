"""Code with no network charts orders from a database that only this process can open.

Load orders.sql into PostgreSQL and run `pip install 'psycopg[binary]'`. Then:

    DATABASE_URL=postgresql://USER:PASSWORD@HOST/DATABASE python agent.py [POLICY]
"""

import functools
import os
import sys
from pathlib import Path

import psycopg
from psycopg.rows import dict_row
from sandboxrun import Sandbox, ToolError, describe_tools

PAGE = "SELECT id, day::text, region, cents FROM orders WHERE id > %s ORDER BY id LIMIT 2000"


def orders(database: psycopg.Connection, after: int = 0) -> list[dict]:
    """Gives the next 2,000 orders whose id is above `after`. Each has an id, a day, a region and cents."""
    # The code chose the argument, so it is checked, and it never becomes a part of the query's text.
    if type(after) is not int or not 0 <= after < 2**31:
        raise ToolError("after must be the id of an order, or 0")
    return database.execute(PAGE, [after]).fetchall()


with psycopg.connect(os.environ["DATABASE_URL"], row_factory=dict_row, autocommit=True) as database:
    # No call can set a parameter that a partial has bound.
    tools = {"orders": functools.partial(orders, database)}

    # A model would get this text in its prompt, and answer with code such as chart.py.
    print(describe_tools(tools), end="\n\n")
    code = Path(__file__).with_name("chart.py").read_text()

    sandbox = Sandbox(policy=sys.argv[1] if len(sys.argv) > 1 else "default")
    result = sandbox.run(code, runtime="python-data", network="None", tools=tools, timeout=120)

if not result.ok:
    sys.exit(f"{result.reason}: {result.message}\n{result.stderr}")
result.files["revenue.png"].save("revenue.png")
print(f"{result.stdout}Run {result.name} drew revenue.png.")
