// The agent's tools as async functions. The supervisor adds one line for each tool to the end of this file.
/* exported define */
"use strict";

const net = require("node:net");

// The supervisor lets no more calls wait than this, so more connections would only use up descriptors.
const MAX_CONNECTIONS = 128;
const queued = [];
let connections = 0;

/** The tool failed, or the call was refused. */
class ToolError extends Error {
  name = "ToolError";
}
exports.ToolError = ToolError;

const isPlain = (value) =>
  typeof value === "object" && value !== null && [Object.prototype, null].includes(Object.getPrototypeOf(value));

// JSON.stringify would change these values in silence. Only an undefined property means the same as a missing one.
function exactly(key) {
  const value = this[key];
  if (typeof value === "bigint" && JSON.rawJSON) return JSON.rawJSON(String(value));
  // As digits, a large Number would be read as an integer that it is not equal to.
  if (Number.isFinite(value) && Math.abs(value) > Number.MAX_SAFE_INTEGER && JSON.rawJSON) {
    return JSON.rawJSON(value.toExponential());
  }
  if (Object.is(value, -0) && JSON.rawJSON) return JSON.rawJSON("-0.0");
  if (value === undefined && !Array.isArray(this)) return value;

  const isScalar = value === null || ["string", "boolean"].includes(typeof value) || Number.isFinite(value);
  if (isScalar || Array.isArray(value) || isPlain(value)) return value;
  const what = typeof value === "object" ? `a ${value.constructor?.name}` : typeof value === "number" ? value : typeof value;
  throw new TypeError(`a tool takes only JSON values, and the argument ${JSON.stringify(key)} is ${what}`);
}

function keepLargeIntegers(_key, value, context) {
  if (typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
  if (!context) throw new ToolError("the reply has a number that this version of Node cannot read exactly");
  return /^-?\d+$/.test(context.source) ? BigInt(context.source) : value;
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
  const request = JSON.stringify({ tool, arguments: named }, exactly);
  if (connections < MAX_CONNECTIONS) connections += 1;
  else await new Promise((resolve) => queued.push(resolve));

  try {
    const text = await exchange(request);
    const reply = JSON.parse(text, /\d{16}/.test(text) ? keepLargeIntegers : undefined);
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

