import assert from "node:assert/strict";
import { Sandbox, SandboxError } from "sandboxrun";

const sandbox = new Sandbox();
const [shown, bytes] = [[], Uint8Array.from({ length: 2_000_000 }, (_, index) => index % 251)];
const code = `import json, shutil, sys, time
print("one"); time.sleep(4); print("two")
sys.stderr.buffer.write(sys.stdin.buffer.read())
shutil.copy("large", "__proto__"); shutil.copy("small", "é?.txt")
json.dump([2**53 + 1, 0.5, 1e300], open("result.json", "w"))`;
const files = { large: bytes, small: "\ufeffa\r\n" };
const result = await sandbox.run(code, { files, stdin: Uint8Array.of(255), resultSchema: {}, onStdout: (text) => shown.push(text) });
assert.deepEqual([result.ok, shown, result.stderrBytes], [true, ["one\n", "two\n"], Uint8Array.of(255)]);
assert.deepEqual(result.result, [9007199254740993n, 0.5, 1e300]);
assert.deepEqual(await result.files.get("__proto__").bytes(), bytes);
assert.equal((await sandbox.command(["wc", "-c", "é?.txt"], { files: result.files })).stdout, "6 é?.txt\n");

const stop = new AbortController();
const long = sandbox.run("import time; print(1); time.sleep(25)", { signal: stop.signal, onStdout: () => stop.abort() });
await assert.rejects(long, { name: "AbortError" });
const headers = { authorization: `Bearer ${process.env.SANDBOXRUN_TOKEN}` };
const { items } = await (await fetch(`${process.env.SANDBOXRUN_URL}/v1/runs`, { headers })).json();
assert.equal(items.filter((run) => run.spec.cancel).length, 1);

await assert.rejects(sandbox.run("", { timeout: 5 }), (error) => error instanceof SandboxError && error.field === "timeout");
await assert.rejects(new Sandbox({ token: "wrong" }).runtimes(), { status: 401 });
await assert.rejects(new Sandbox({ url: "http://127.0.0.1:2" }).run(""), /cannot be reached/);
console.log("passed");
