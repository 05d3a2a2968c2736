// How the TypeScript SDK answers calls. A server on loopback stands in for the service. The arguments start a real MCP server.
import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { text as readAll } from "node:stream/consumers";
import { describeTools, mcpTools, Sandbox, ToolError } from "sandboxrun";
import { z } from "zod";

// Only require looks in NODE_PATH.
const require = createRequire(import.meta.url);
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

const RUN = { metadata: { name: "run" }, spec: {} };
const service = new EventEmitter();
const server = createServer(async (request, response) => {
  const body = await readAll(request);
  if (request.url.includes("/events")) return service.emit("stream", response);
  if (request.url.includes("/files")) return response.writeHead(422).end('{"detail": "the policy has no bucket"}');
  if (request.url.includes("/replies")) service.emit("write", JSON.parse(body).replies);
  else service.emit("spec", JSON.parse(body));
  response.end(JSON.stringify(RUN));
}).listen(0, "127.0.0.1");
await once(server, "listening");

const notes = [];
const sandbox = new Sandbox({ url: `http://127.0.0.1:${server.address().port}`, token: "key", onNote: (note) => notes.push(note) });

async function start(tools) {
  const result = sandbox.run("", { tools });
  const [[spec], [stream]] = await Promise.all([once(service, "spec"), once(service, "stream")]);
  const send = (event, data) => stream.write(`event: ${event}\ndata: ${JSON.stringify(data)}\n\n`);
  const show = (ids, tool, argumentsJSON = "{}") => send("state", { calls: ids.map((id) => ({ id, tool, argumentsJSON })), lastCall: Math.max(...ids) });
  const write = async () => (await once(service, "write"))[0];
  let lastCall = 0;

  async function call(tool, argumentsJSON) {
    show([++lastCall], tool, argumentsJSON);
    const [reply] = await write();
    return reply.valueJSON ?? `error: ${reply.error}`;
  }
  return { spec, show, write, call, end: () => send("end", RUN) && result };
}

let value;
const cycle = [];
cycle.push(cycle);
const orders = { description: "Finds orders.", inputSchema: { properties: { customer: {}, limit: {} }, required: ["customer"] }, execute: (args) => args };
let run = await start({
  give: () => value,
  echo: async (args) => args,
  orders,
  fail({ forCode }) {
    throw new (forCode ? ToolError : Error)("a\nb\x1b[2J");
  },
});
assert.deepEqual(run.spec.tools[2], { name: "orders", parameters: ["customer", "limit"] });

assert.equal(await run.call("give"), "null");
for (const [refused, cause] of [
  [[{ a: NaN }], 'value[0]["a"] is NaN'],
  [{ a: undefined }, "of type undefined"],
  [Array(1), "of type undefined"],
  [new Date(), "of type Date"],
  [new Set(), "of type Set"],
  [new Map(), "of type Map"],
  [Uint8Array.of(1), "of type Uint8Array"],
  [{ toJSON: () => 1 }, "of type function"],
  ["\ud800", "lone surrogate"],
  [cycle, "contains itself"],
  ["a".repeat(300_000), "300002 bytes"],
]) {
  value = refused;
  assert.ok((await run.call("give")).includes(cause), cause);
}
assert.match(notes.pop(), /the policy has no bucket/);

const exact = '{"a":[9007199254740993,1.152921504606847e+18,-0.0,0.1,1e+300],"\\u00e9":"\\u007f\\ud83d\\ude00"}';
assert.equal(await run.call("echo", exact), exact);
for (const [tool, args, cause] of [
  ["constructor", "{}", "no such tool"],
  ["__proto__", "{}", "no such tool"],
  ["echo", '{"a":{"__proto__":{"admin":true}}}', "__proto__"],
  ["echo", '{"constructor":{"prototype":{}}}', "constructor.prototype"],
  ["echo", '{"a":1e999}', "too large"],
  ["echo", '{"a":"\\udc00"}', "lone surrogate"],
  ["orders", '{"customer":1,"toString":2}', 'no parameter "toString"'],
  ["orders", '{"limit":1}', 'needs the argument "customer"'],
]) {
  assert.ok((await run.call(tool, args)).includes(cause), cause);
}

assert.equal(await run.call("fail", '{"forCode":true}'), "error: a b\ufffd[2J");
assert.equal(await run.call("fail"), "error: the tool failed, and only the agent can see why");
assert.match(notes.pop(), /to the tool fail failed: Error: a\nb\\u\{1b\}\[2J/);
await run.end();

// Calls that wait together share a write, and an older state repeats no call and loses no reply.
let count = 0;
let signal;
run = await start({ count: async (_, context) => ((signal = context.signal), ++count) });
const hundred = Array.from({ length: 100 }, (_, at) => at + 1);
run.show(hundred, "count");
assert.equal((await run.write()).length, 100);
for (const ids of [[101], hundred, [101, 102]]) run.show(ids, "count");
let replies;
do replies = await run.write();
while (replies.length < 2);
assert.deepEqual([replies.map(({ id }) => id), count, signal.aborted], [[101, 102], 102, false]);
await run.end();
assert.ok(signal.aborted);

for (const tools of [{ "a-b": () => 1 }, { a: 1 }, [() => 1], { a: { inputSchema: z.object({}), execute: () => 1 } }]) {
  await assert.rejects(sandbox.run("", { tools }), /tool/);
}
assert.match(describeTools({ a: { inputSchema: z.toJSONSchema(z.object({ b: z.string() })), execute: () => 1 } }), /^a\(b\)$/m);
assert.match(describeTools({ orders }, "javascript"), /require\("agent_tools"\)[^]*^orders\(\{ customer, limit \}\)\n {4}Finds orders\./m);

const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command: process.argv[2], args: process.argv.slice(3), stderr: "ignore" }));
run = await start(await mcpTools(client));
assert.equal(await run.call("find_order", '{"customer":2}'), '{"id":8,"status":"open","note":null}');
assert.equal(await run.call("greet", '{"name":"a"}'), '"Hello, a"');
assert.deepEqual(JSON.parse(await run.call("picture")), [{ type: "image", data: "cG5n", mimeType: "image/png" }]);
assert.match(await run.call("find_order", '{"customer":-1}'), /^error: .*no such customer/);
assert.match(await run.call("find_order", '{"customer":3000001}'), /may have rounded/);
assert.match(await run.call("find_order", '{"customer":9007199254740993}'), /pass it as a string/);
await run.end();
await client.close();

server.closeAllConnections();
server.close();
console.log("passed");
