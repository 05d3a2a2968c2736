/** Builds the origin file, which tells the service about the repository that a folder came from. */

import { join, relative, sep } from "node:path";
import { above, withAncestors, lstat, raw } from "./disk.js";
import { excludes, hooks, namesGit, patterns, top } from "./git.js";

export const IN_GIT_DIR = "sandboxrun-origin.json";
export const IN_SUBFOLDER = ".sandboxrun-origin.json";

/** `prefix` is the folder's path from the repository's top, and ends in a slash. */
export async function ofSubfolder(folder: string, prefix: string): Promise<object> {
  const root = await top(folder);
  const sources = (await excludes(folder)).map((text) => ({ at: "", text }));
  for (const at of ["", ...above(prefix.slice(0, -1)).map((step) => `${step}/`)]) {
    const file = join(root, at, ".gitignore");
    // Git follows no link to such a file.
    if ((await lstat(file))?.isFile()) sources.push({ at, text: await patterns(file) });
  }

  const rules = sources.map(({ at, text }) => ({ folder: at, patterns: relevant(text, prefix.slice(at.length)) }));
  return { prefix, rules: rules.filter((each) => each.patterns), hooks: await hooksIn(folder) };
}

/** Lists the hooks that lie in the folder, relative to it. */
export async function hooksIn(folder: string): Promise<string[]> {
  const inside = (await hooks(folder)).filter((path) => withAncestors(path).includes(folder));
  return inside.map((path) => relative(folder, path).replaceAll(sep, "/")).filter((path) => !namesGit(path));
}

/** Drops comments and the patterns for other folders, since they would show the rest of the repository. */
function relevant(text: string, way: string): string {
  const isKept = (pattern: string) => {
    const body = pattern.replace(/^!/, "");
    const [literal = ""] = body.replace(/^\//, "").split(/[*?[\\]/);
    const isAnchored = body.trimEnd().slice(0, -1).includes("/");
    const isElsewhere = isAnchored && !(literal.startsWith(way) || way.startsWith(literal));
    return pattern.trim() !== "" && !pattern.startsWith("#") && !isElsewhere;
  };
  // JSON that is sent must be text, whatever bytes the file has.
  const lines = raw(text).toString().split(/\r?\n/);
  return lines.map((pattern) => (isKept(pattern) ? `${pattern}\n` : "")).join("");
}
