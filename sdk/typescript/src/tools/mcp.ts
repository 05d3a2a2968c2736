/** Makes tools of those that a client of the official MCP SDK offers. */

import { SandboxError } from "../connection.js";
import { type ObjectSchema, type ToolDefinition, ToolError } from "./tool.js";

interface ListedTool {
  name: string;
  description?: string | undefined;
  inputSchema: ObjectSchema;
  outputSchema?: object | undefined;
}

/** This much of the MCP SDK's `Client` is used. */
export interface McpClient {
  listTools(params?: { cursor?: string }): Promise<{ tools: ListedTool[]; nextCursor?: string | undefined }>;
  callTool(params: { name: string; arguments: Record<string, unknown> }): Promise<Record<string, unknown>>;
}

/** Limit: The pages of a server's list of tools. */
const MAX_PAGES = 100;

/**
 * Gives a tool for each one of a connected client, which must stay open. A name that code cannot import is changed:
 * `get-user` becomes `get_user`. A call gives the structured result, or else the one text, or else the array of content
 * blocks. An error that the server's tool reports reaches the code.
 */
export async function mcpTools(client: McpClient): Promise<Record<string, ToolDefinition>> {
  const tools = new Map<string, ToolDefinition>();
  for (const { name, description, inputSchema, outputSchema } of await listTools(client)) {
    const importable = importableName(name);
    if (tools.has(importable)) throw new SandboxError(`two of the MCP server's tools would both be named ${importable}; rename one in the server`);

    const execute = async (args: Record<string, unknown>) => {
      if (hasLargeInteger(args)) throw new ToolError("this tool takes no number above 2^53; pass it as a string");
      return valueOf(await client.callTool({ name, arguments: args }));
    };
    tools.set(importable, { description, inputSchema, outputSchema, execute });
  }
  return Object.fromEntries(tools);
}

async function listTools(client: McpClient): Promise<ListedTool[]> {
  const tools: ListedTool[] = [];
  let cursor: string | undefined;
  for (let count = 0; count < MAX_PAGES; count += 1) {
    const page = await client.listTools(cursor ? { cursor } : undefined);
    tools.push(...page.tools);
    cursor = page.nextCursor;
    if (!cursor) return tools;
  }
  throw new SandboxError(`the MCP server lists its tools on more than ${MAX_PAGES} pages`);
}

function importableName(name: string): string {
  const plain = name.replace(/\W/g, "_");
  return (/^[A-Za-z]/.test(plain) && plain !== "ToolError" ? plain : `tool_${plain}`).slice(0, 64);
}

/** The MCP client cannot write such a number exactly, and rounds one that it reads. */
function hasLargeInteger(value: unknown): boolean {
  if (typeof value === "object" && value !== null) return Object.values(value).some(hasLargeInteger);
  return typeof value === "bigint" || (Number.isInteger(value) && !Number.isSafeInteger(value));
}

function valueOf(result: Record<string, unknown>): unknown {
  const blocks = (result.content ?? []) as { type: string; text?: string }[];
  const texts = blocks.filter(({ type }) => type === "text").map(({ text }) => text);
  if (result.isError) throw new ToolError(texts.join(" "));

  if (hasLargeInteger(result.structuredContent)) {
    throw new ToolError("the tool ran, but its value has a number above 2^53, which the agent's MCP client may have rounded");
  }
  if (result.structuredContent !== undefined) return result.structuredContent;
  return blocks.length === 1 && texts.length === 1 ? texts[0] : blocks;
}
