// Seeded property tests of the Node entry point's tar headers.
import assert from "node:assert/strict";
import { raw, text } from "../node_modules/sandboxrun/dist/node/disk.js";
import { decoded, encoded } from "../node_modules/sandboxrun/dist/node/state.js";
import { headers, padding, Parser } from "../node_modules/sandboxrun/dist/node/tar.js";

let seed = 1;
const below = (limit) => (seed = (seed * 48271) % 0x7fffffff) % limit;
const bytes = (length) => Uint8Array.from({ length }, () => 1 + below(255));

function parse(archive) {
  const parser = new Parser();
  const found = [];
  for (let at = 0; at < archive.length; ) {
    for (const part of parser.take(archive.subarray(at, (at += 1 + below(1500))))) {
      if (part instanceof Uint8Array) found.at(-1).content.push(...part);
      else found.push({ member: part, content: [] });
    }
  }
  parser.finish();
  return found;
}

for (let round = 0; round < 200; round++) {
  const sent = Array.from({ length: 1 + below(4) }, () => {
    // Content of zeros looks like the mark of an archive's end.
    const content = below(2) ? [...bytes(below(1200))] : Array(512 * below(4)).fill(0);
    const modified = `${below(2) ? "-" : ""}${below(1e9)}.${below(1e9)}`;
    const member = { type: "0", path: bytes(1 + below(1100)), target: bytes(below(120)), mode: below(0o10000), size: content.length, modified };
    return { member, content };
  });
  const parts = sent.flatMap(({ member, content }) => [headers(member), Buffer.from(content), Buffer.alloc(padding(member.size))]);
  const archive = Buffer.concat([...parts, Buffer.alloc(512)]);
  assert.deepEqual(parse(archive), sent);
  assert.throws(() => parse(archive.subarray(0, 512 * below(archive.length / 512))), /broke off/);

  archive[below(archive.length)] = below(256);
  try {
    parse(archive);
  } catch (error) {
    assert.equal(error.name, "SandboxError");
  }

  const name = Buffer.concat([Buffer.from("é💀"), bytes(below(12)).filter((byte) => byte !== 47)]);
  assert.deepEqual(raw(decoded(encoded(text(name)))), name);
}
console.log("passed");
