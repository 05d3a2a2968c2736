/** The labels of a run or a workspace, as the service takes them. It checks their form. */

import { SandboxError } from "./connection.js";

export type Labels = Record<string, string>;

export function labelsQuery(labels: Labels): { labels?: string } {
  const pairs = Object.entries(labels).map(([key, value]) => {
    // These characters would make other labels of this one.
    if (typeof value !== "string" || /[,=]/.test(key + value)) {
      throw new SandboxError(`the label ${JSON.stringify(key)} needs a string as its value, and can hold no , or =`, { field: "labels" });
    }
    return `${key}=${value}`;
  });
  return pairs.length ? { labels: pairs.join(",") } : {};
}
