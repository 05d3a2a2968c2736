/** Reads and measures JSON as Kubernetes stores it. */

import { SandboxError } from "./connection.js";

/** It does not round an integer above 2^53. */
export function parseExactly(text: string): unknown {
  return JSON.parse(text, (_key, value: unknown, context?: { source?: string }) => {
    const mayBeRounded = typeof value === "number" && Number.isInteger(value) && !Number.isSafeInteger(value);
    // Kubernetes stores no integer beyond 64 bits, so a larger number was a float to begin with.
    if (!mayBeRounded || Math.abs(value) > 2 ** 63) return value;

    if (context?.source === undefined) {
      throw new SandboxError("the result holds an integer that this JavaScript would round; use Node 21 or later");
    }
    return /^-?\d+$/.test(context.source) ? BigInt(context.source) : value;
  });
}

/** Gives an upper bound on the bytes that the API server stores. Its JSON has six-byte escapes for more characters. */
export function storedSize(value: unknown): number {
  const json = JSON.stringify(value);
  const longerEscapes = json.match(/[<>&\u2028\u2029]|\\[bf]/g)?.length ?? 0;
  return new TextEncoder().encode(json).length + 5 * longerEscapes;
}
