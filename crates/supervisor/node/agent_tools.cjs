// The agent's tools as async functions. The supervisor adds one line for each tool to the end of this file.
"use strict";

const { randomUUID } = require("node:crypto");
const net = require("node:net");

// The supervisor lets no more calls wait than this, so more connections would only use up descriptors.
const MAX_CONNECTIONS = 128;
const MAX_LEVELS = 64;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const queued = [];
let connections = 0;

/** The tool failed, or the call was refused. */
class ToolError extends Error {
  name = "ToolError";
}
exports.ToolError = ToolError;

const isPlain = (value) =>
  typeof value === "object" && value !== null && [Object.prototype, null].includes(Object.getPrototypeOf(value));

// JSON.stringify would change some values in silence. Only an undefined property means the same as a missing one.
function encode(value, key, levels = 0) {
  if (typeof value === "bigint") return String(value);
  if (Object.is(value, -0)) return "-0.0";
  // As digits, a large Number would be read as an integer that it is not equal to.
  if (Number.isFinite(value)) return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
  if (value === null || ["string", "boolean"].includes(typeof value)) return JSON.stringify(value);

  if (levels > MAX_LEVELS) throw new ToolError(`the arguments are nested more than ${MAX_LEVELS} levels deep`);
  if (Array.isArray(value)) return `[${Array.from(value, (item, at) => encode(item, at, levels + 1))}]`;
  if (isPlain(value)) {
    const given = Object.entries(value).filter(([, item]) => item !== undefined);
    return `{${given.map(([name, item]) => `${JSON.stringify(name)}:${encode(item, name, levels + 1)}`)}}`;
  }
  const what = typeof value === "object" ? `a ${value.constructor?.name}` : typeof value === "number" ? value : typeof value;
  throw new TypeError(`a tool takes only JSON values, and the argument ${JSON.stringify(key)} is ${what}`);
}

// JSON.parse would round a large integer, so each is first made a string that begins with a random mark.
function decode(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);

  const mark = randomUUID();
  const isLarge = (token) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  const marked = text.replace(STRING_OR_NUMBER, (token) => (isLarge(token) ? `"${mark}${token}"` : token));
  const isMarked = (value) => typeof value === "string" && value.startsWith(mark);
  return JSON.parse(marked, (_key, value) => (isMarked(value) ? BigInt(value.slice(mark.length)) : value));
}

function exchange(request) {
  return new Promise((resolve, reject) => {
    const parts = [];
    const socket = net.connect(process.env.SANDBOXRUN_TOOLS, () => socket.write(`${request}\n`));
    socket.on("error", reject);
    socket.on("close", () => reject(new ToolError("the connection to the tools was closed")));
    socket.on("data", (part) => {
      parts.push(part);
      if (part.at(-1) !== 10) return;
      resolve(Buffer.concat(parts).toString());
      socket.destroy();
    });
  });
}

async function call(tool, named) {
  const request = encode({ tool, arguments: named }, "");
  if (connections < MAX_CONNECTIONS) connections += 1;
  else await new Promise((resolve) => queued.push(resolve));

  try {
    const text = await exchange(request);
    const reply = decode(text);
    if ("error" in reply) throw new ToolError(reply.error);
    return reply.value;
  } finally {
    const next = queued.shift();
    if (next) next();
    else connections -= 1;
  }
}

// A single object holds the arguments by name. Any other arguments are positional.
// eslint-disable-next-line no-unused-vars -- The supervisor appends a call for each of the run's tools.
function define(tool, parameters) {
  return async (...given) => {
    if (given.length === 1 && isPlain(given[0])) return call(tool, given[0]);
    if (given.length > parameters.length) {
      throw new TypeError(`${tool} takes ${parameters.length} positional arguments; pass one object of named arguments`);
    }
    return call(tool, Object.fromEntries(given.map((value, at) => [parameters[at], value])));
  };
}

