// The example's tool under a scripted model, which asks for a sum and then repeats what it was told.
import assert from "node:assert/strict";
import { generateText, stepCountIs } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { runCode } from "../examples/vercel-ai/tool.mjs";

const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };
const model = new MockLanguageModelV3({
  async doGenerate({ prompt }) {
    const told = prompt.findLast(({ role }) => role === "tool")?.content[0].output.value;
    const call = { type: "tool-call", toolCallId: "1", toolName: "runCode", input: '{"code": "print(sum(range(101)))"}' };
    const content = [told ? { type: "text", text: told.untrusted.stdout } : call];
    return { content, finishReason: { unified: told ? "stop" : "tool-calls" }, usage, warnings: [] };
  },
});
const { text } = await generateText({ model, tools: { runCode }, prompt: "Add 1 to 100.", stopWhen: stepCountIs(3) });
assert.equal(text, "5050\n");
console.log("passed");
