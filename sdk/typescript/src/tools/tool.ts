/** A function of the agent's, as the code sees it: its name, and the arguments that a call may set. */

import { SandboxError } from "../connection.js";
import { quote } from "../quoting.js";

/** A tool throws this to fail its call with a message that is meant for the code, which sees no other exception. */
export class ToolError extends Error {
  override name = "ToolError";
}

export interface ToolContext {
  /** It aborts when the run has ended, and so no longer needs the value. */
  signal: AbortSignal;
}

/** The code chooses the arguments, so they are untrusted. An integer above 2^53 among them is a bigint. */
// The author states the arguments' type, which nothing here can know.
// eslint-disable-next-line @typescript-eslint/no-explicit-any
export type ToolFunction = (args: any, context: ToolContext) => unknown;

export interface ObjectSchema {
  properties?: Record<string, unknown> | undefined;
  required?: readonly string[] | undefined;
  [keyword: string]: unknown;
}

export interface ToolDefinition {
  description?: string | undefined;
  /**
   * A JSON Schema. A call must have its `required` names and no others than its `properties`, whose order is that of
   * positional arguments. The values are left to the tool to check.
   */
  inputSchema?: ObjectSchema | undefined;
  /** A JSON Schema of the value, for the prompt. */
  outputSchema?: object | undefined;
  execute: ToolFunction;
}

export type Tools = Record<string, ToolFunction | ToolDefinition> | Map<string, ToolFunction | ToolDefinition>;

/** Limit: The tools of one run. */
const MAX_TOOLS = 256;
/** Limit: The parameters of a tool that a call can set by position. Later ones are set by name. */
const MAX_POSITIONAL = 32;
const TOOL_NAME = /^[A-Za-z]\w{0,63}$/;
const PARAMETER_NAME = /^[A-Za-z_]\w{0,63}$/;

/** A Map has no inherited names, such as `constructor`, that a call could reach. */
export function checkedTools(tools: Tools = {}): Map<string, ToolDefinition> {
  if (!(tools instanceof Map) && !isPlainObject(tools)) throw new SandboxError("tools takes an object or a Map of each name to its function");

  const entries = tools instanceof Map ? [...tools] : Object.entries(tools);
  if (entries.length > MAX_TOOLS) throw new SandboxError(`a run takes at most ${MAX_TOOLS} tools; pass those that its code needs`);
  return new Map(entries.map(([name, tool]) => [name, checkedTool(name, typeof tool === "function" ? { execute: tool } : tool)]));
}

function checkedTool(name: string, tool: ToolDefinition): ToolDefinition {
  if (!TOOL_NAME.test(name) || name === "ToolError") {
    throw new SandboxError(`${quote(name)} cannot be a tool's name, which must be a letter and at most 63 more letters, digits and _, and not ToolError`);
  }
  if (typeof tool?.execute !== "function") throw new SandboxError(`the tool ${name} must be a function, or have one as execute`);

  // A validator's own object would be taken for a schema that allows everything.
  const schema = tool.inputSchema;
  if (schema && !(isPlainObject(schema) && (schema.type === "object" || schema.properties))) {
    throw new SandboxError(`the inputSchema of the tool ${name} must be a JSON Schema of an object; for Zod, use z.toJSONSchema`);
  }
  return tool;
}

export function positionalNames({ inputSchema }: ToolDefinition): string[] {
  const names = Object.keys(inputSchema?.properties ?? {}).slice(0, MAX_POSITIONAL);
  const firstUnfit = names.findIndex((name) => !PARAMETER_NAME.test(name));
  return firstUnfit < 0 ? names : names.slice(0, firstUnfit);
}

/** Throws `ToolError` if the names of the arguments do not fit the tool's schema. */
export function checkNames(name: string, { inputSchema }: ToolDefinition, args: object): void {
  const { properties, required = [], additionalProperties } = inputSchema ?? {};

  const unknown = properties && !additionalProperties ? Object.keys(args).find((key) => !Object.hasOwn(properties, key)) : undefined;
  if (unknown !== undefined) {
    const known = Object.keys(properties ?? {}).join(", ") || "none";
    throw new ToolError(`${name}() has no parameter ${quote(unknown.slice(0, 70))}; it has ${known}`);
  }

  const missing = required.find((key) => !Object.hasOwn(args, key));
  if (missing !== undefined) throw new ToolError(`${name}() needs the argument ${quote(missing)}`);
}

/** This holds for an object of another realm too, as under Jest. */
export function isPlainObject(value: unknown): boolean {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}
