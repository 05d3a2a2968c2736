// A workspace through the TypeScript SDK. It prints what it saw as JSON.
import { Sandbox } from "sandboxrun";

const sandbox = new Sandbox();
const workspace = await sandbox.createWorkspace();
await workspace.write("data/a.csv", "n\n1\n2\n");
const first = await workspace.cell("import pandas\nframe = pandas.read_csv('data/a.csv')\nframe", { runtime: "python-data" });
const second = await workspace.cell("open('sum', 'w').write(str(frame.n.sum()));", { runtime: "python-data" });
const undone = await workspace.fork({ snapshot: second.status.workspace.before });
await undone.push(await (await workspace.pull("data")).blob(), { path: "copy" });
await undone.makeFolder("empty");
await undone.remove("data");
await undone.remove("copy");
await undone.restore();
console.log(
  JSON.stringify({
    rows: first.displays[0].table.rows,
    sum: await (await workspace.read("sum")).text(),
    missing: await undone.read("sum").catch((error) => error.code),
    listed: (await undone.list(".", { recursive: true })).entries.map(({ path }) => path),
    found: (await workspace.search("^3")).matches,
    noted: (await workspace.search("3", { glob: "*.py" })).notes.map(({ reason }) => reason),
    patched: (await (await workspace.diff()).text()).includes("+++ b/sum"),
    count: (await sandbox.workspaceNames()).length,
  }),
);
await Promise.all([workspace.delete(), undone.delete()]);
