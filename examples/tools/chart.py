"""This runs in the sandbox, which has no network and no password."""

import pandas
from agent_tools import orders

rows = []
while page := orders(after=rows[-1]["id"] if rows else 0):
    rows += page

frame = pandas.DataFrame(rows)
frame["month"] = pandas.to_datetime(frame["day"]).dt.to_period("M")
revenue = frame.pivot_table(index="month", columns="region", values="cents", aggfunc="sum") / 100
revenue.plot(title="Revenue by month").figure.savefig("revenue.png")
print(f"{len(frame):,} orders are worth {frame['cents'].sum() / 100:,.2f}.")
