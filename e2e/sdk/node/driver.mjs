// Lets the scenarios in ../sdk use the TypeScript SDK. Each line of input is a call, and each line of output its outcome.
import { readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { Sandbox, SandboxError } from "sandboxrun";
import { pullFolder, pushFolder } from "sandboxrun/node";

const now = Date.now;
Date.now = () => now() + 1000 * Number(readFileSync(process.env.CLOCK_AHEAD, "utf8"));

const notes = [];
const sandbox = new Sandbox({ policy: process.env.POLICY, labels: { client: "test" }, onNote: (note) => notes.push(note) });
const text = async (answer) => Buffer.from(await (await answer).arrayBuffer()).toString("latin1");

const calls = {
  create: async (workspace) => (await sandbox.createWorkspace({ name: workspace.name })).name,
  fork: async (workspace, options) => (await workspace.fork(options)).name,
  delete: (workspace) => workspace.delete(),
  write: (workspace, path, content) => workspace.write(path, content),
  remove: (workspace, path) => workspace.remove(path),
  read: (workspace, path) => text(workspace.read(path)),
  list: async (workspace) => (await workspace.list()).entries.map(({ path }) => path),
  diff: (workspace) => text(workspace.diff()),
  archive: async (workspace, file, options) => writeFileSync(file, await text(workspace.pull(".", options)), "latin1"),
  push: async (workspace, folder, options) => (await pushFolder(workspace, folder, options)).leftOut,
  async pull(workspace, folder, options) {
    const { written, deleted, heldBack } = await pullFolder(workspace, folder, options);
    return { written, deleted, held_back: Object.fromEntries(heldBack) };
  },
  async run(workspace, code, options) {
    let shown = "";
    const result = await workspace.run(code, { runtime: "bash", onStdout: (part) => (shown += part), ...options });
    const files = {};
    for (const [path, file] of result.files) files[path] = (await file.bytes()).length;
    return { stdout: result.stdout, shown, files };
  },
  async run_with_tools(_workspace, code) {
    const noted = [];
    const tools = {
      note: { inputSchema: { properties: { value: {} } }, execute: ({ value }) => noted.push(value) && value },
      repeat: { inputSchema: { properties: { text: {}, count: {} } }, execute: async ({ text, count }) => text.repeat(count) },
      crash: () => JSON.parse("the agent's secret"),
    };
    const result = await sandbox.run(code, { tools });
    return { stdout: result.stdout + result.stderr, noted: noted.filter(Number.isInteger) };
  },
  async create_with_image(workspace, options) {
    const made = await sandbox.createWorkspace({ name: workspace.name, ...options });
    return (await made.run("pwd")).stdout;
  },
  async script(workspace, code, options) {
    const result = await (workspace.name ? workspace : sandbox).run(code, options);
    return { reason: result.reason, stdout: result.stdout + result.stderr };
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [call, name, ...args] = JSON.parse(line);
  const outcome = await calls[call](sandbox.workspace(name), ...args).then(
    (value) => ({ value }),
    (error) => ({ error: error instanceof SandboxError ? { ...error, message: error.message } : { name: "Bug", message: error.stack } }),
  );
  console.log(JSON.stringify({ ...outcome, notes: notes.splice(0) }));
}
