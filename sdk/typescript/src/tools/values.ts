/** The JSON values that pass between the code and a tool. Each arrives equal to what was sent, or is refused. */

import { isPlainObject, ToolError } from "./tool.js";

/** Limit: The levels of arrays and objects in a value. */
const MAX_DEPTH = 64;
/** Limit: The JSON text of one value. */
const MAX_VALUE_BYTES = 64 << 20;
const LONE_SURROGATE = /\p{Surrogate}/u;

class NotJson extends Error {
  /** These subscripts lead from the whole value to the part that is at fault. */
  path = "";
}

/** Gives JSON text in ASCII. A tool that returns nothing gives null. */
export function encodeValue(value: unknown): string {
  let text: string;
  try {
    text = encode(value ?? null, MAX_DEPTH);
  } catch (error) {
    throw error instanceof NotJson ? new ToolError(`the tool ran, but its value${error.path} ${error.message}`) : error;
  }

  if (text.length > MAX_VALUE_BYTES) {
    const limit = `a reply holds ${MAX_VALUE_BYTES >> 20} MiB`;
    throw new ToolError(`the tool ran, but its value has ${text.length} bytes and ${limit}; ask for less in each call`);
  }
  return text;
}

/** JSON.stringify would change or drop each value that this refuses. */
function encode(value: unknown, levelsLeft: number): string {
  if (value === null || typeof value === "boolean" || typeof value === "bigint") return `${value}`;
  if (typeof value === "number") return encodeNumber(value);
  if (typeof value === "string") return encodeText(value);

  if (!Array.isArray(value) && !isPlainObject(value)) {
    const kind = typeof value === "object" ? value.constructor?.name : typeof value;
    throw new NotJson(`is of type ${kind}, which JSON lacks; convert it to null, a string, a number, an array or a plain object`);
  }
  if (levelsLeft === 0) throw new NotJson(`is nested more than ${MAX_DEPTH} levels deep, or contains itself`);

  if (Array.isArray(value)) return `[${Array.from(value, (item, at) => encodeItem(at, item, levelsLeft)).join(",")}]`;
  const members = Object.entries(value as object).map(([key, item]) => `${encodeText(key)}:${encodeItem(key, item, levelsLeft)}`);
  return `{${members.join(",")}}`;
}

function encodeItem(key: string | number, item: unknown, levelsLeft: number): string {
  try {
    return encode(item, levelsLeft - 1);
  } catch (error) {
    if (error instanceof NotJson) error.path = `[${JSON.stringify(key).slice(0, 40)}]${error.path}`;
    throw error;
  }
}

function encodeNumber(value: number): string {
  if (!Number.isFinite(value)) throw new NotJson(`is ${value}, which JSON lacks; use null or a string`);
  if (Object.is(value, -0)) return "-0.0";
  // JavaScript pads such a number with zeros, and Python would read those digits as another integer.
  return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : `${value}`;
}

function encodeText(text: string): string {
  if (LONE_SURROGATE.test(text)) throw new NotJson("has a lone surrogate, which is not text");
  return JSON.stringify(text).replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export function decodeArguments(text: string): object {
  let args: unknown;
  try {
    args = JSON.parse(text, revive);
  } catch (error) {
    throw error instanceof ToolError ? error : new ToolError("the arguments are malformed");
  }

  if (!isPlainObject(args)) throw new ToolError("the arguments must be a JSON object");
  return args as object;
}

function revive(key: string, value: unknown, context?: { source?: string }): unknown {
  // A tool that copied or merged such arguments would change a prototype.
  const isConstructor = key === "constructor" && isPlainObject(value) && Object.hasOwn(value as object, "prototype");
  if (key === "__proto__" || isConstructor) throw new ToolError("the arguments cannot have __proto__ or constructor.prototype as keys");

  if (LONE_SURROGATE.test(key) || (typeof value === "string" && LONE_SURROGATE.test(value))) {
    throw new ToolError("the arguments have a lone surrogate, which is not text");
  }
  if (typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;

  if (context?.source === undefined) throw new ToolError("the arguments have a number that the agent's JavaScript would round; pass it as a string");
  if (/^-?\d+$/.test(context.source)) return BigInt(context.source);
  if (!Number.isFinite(value)) throw new ToolError("the arguments have a number that is too large for a float");
  return value;
}
