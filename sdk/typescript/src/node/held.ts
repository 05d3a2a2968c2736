/** Finds the paths that only this machine can know to be a repository's own files or its hooks. */

import { join } from "node:path";
import { above, cached, withAncestors, stat } from "./disk.js";
import * as git from "./git.js";
import type { Transition } from "./state.js";

/** Gives the reason for each path that a pull must not write. */
export async function heldBack(folder: string, changes: Map<string, Transition>, trust: boolean): Promise<Map<string, string>> {
  const isBare = cached((step) => git.isBare(join(folder, step)));
  const hooks = cached(async (step) => {
    const at = join(folder, step);
    const isRepository = await (step ? git.hasGit(at) : git.isInRepository(at));
    if (!isRepository || !(await git.isInstalled())) return [];
    for (const nearest of withAncestors(at)) {
      if (await stat(nearest)) return (await git.hooks(nearest)).map(git.folded);
    }
    return [];
  });
  const isHook = async (path: string, change: Transition) => {
    const own = `${git.folded(join(folder, path))}/`;
    const every = (await Promise.all(["", ...above(path)].map(hooks))).flat();
    return every.some((hook) => own.startsWith(`${hook}/`) || (change.new?.startsWith("link:") && hook.startsWith(own)));
  };

  const held = new Map<string, string>();
  for (const [path, change] of changes) {
    const isInBare = (await Promise.all(above(path).map(isBare))).includes(true);
    if (git.namesGit(path) || isInBare) held.set(path, "git");
    else if (!trust && (await isHook(path, change))) held.set(path, "tool");
  }
  return held;
}
