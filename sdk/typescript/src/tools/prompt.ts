/** Describes tools to the model that writes the code. */

import { checkedTools, type ToolDefinition, type Tools } from "./tool.js";

/** Gives each tool's signature, description and schemas, as text for a prompt. `language` is that of the code. */
export function describeTools(tools: Tools, language: "python" | "javascript" = "python"): string {
  const checked = [...checkedTools(tools)];
  const first = checked[0]?.[0];
  if (first === undefined) return "";

  const usage =
    language === "python"
      ? `as in \`from agent_tools import ${first}\`, and pass the arguments by name.`
      : `as in \`const { ${first} } = require("agent_tools")\`. Each is async, and takes one object of named arguments.`;
  const introduction = [
    `The code can call these tools. Import them from the module \`agent_tools\`, ${usage}`,
    "Their arguments and results are JSON values, and a call that fails raises `agent_tools.ToolError`.",
  ];
  return [introduction.join("\n"), ...checked.map(([name, tool]) => describe(name, tool, language))].join("\n\n");
}

function describe(name: string, { description, inputSchema, outputSchema }: ToolDefinition, language: string): string {
  const names = inputSchema?.properties ? Object.keys(inputSchema.properties).join(", ") : "...";
  const signature = language === "python" ? `${name}(${names})` : `${name}({ ${names} })`;

  const lines = description?.trim().split("\n") ?? [];
  if (inputSchema) lines.push(`Arguments, as a JSON Schema: ${JSON.stringify(inputSchema, withoutTextDefaults)}`);
  if (outputSchema) lines.push(`Result, as a JSON Schema: ${JSON.stringify(outputSchema)}`);
  return [signature, ...lines].join("\n    ");
}

/** A default that is text may be a secret. */
function withoutTextDefaults(key: string, value: unknown): unknown {
  return key === "default" && typeof value === "string" ? undefined : value;
}
