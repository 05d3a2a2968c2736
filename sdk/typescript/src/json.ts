/** Reads JSON without rounding an integer above 2^53. */

import { SandboxError } from "./connection.js";

export function parseExactly(text: string): unknown {
  return JSON.parse(text, (_key, value: unknown, context?: { source?: string }) => {
    if (typeof value !== "number" || Number.isSafeInteger(value) || !Number.isInteger(value) || Math.abs(value) > 2 ** 63) {
      return value;
    }
    if (context?.source === undefined) {
      throw new SandboxError("the result holds an integer that this JavaScript would round; use Node 21 or later");
    }
    return /^-?\d+$/.test(context.source) ? BigInt(context.source) : value;
  });
}
