/** Decides what a pull writes and deletes, from the workspace's changes and what is on the disk. It writes nothing. */

import { join } from "node:path";
import { SandboxError } from "../connection.js";
import { some } from "../quoting.js";
import { descendants } from "./disk.js";
import { folded } from "./git.js";
import type { Incoming } from "./incoming.js";
import { Disk, FOLDER, type State } from "./state.js";

/** Both the workspace and the local folder have changed `paths`. Nothing was written. */
export class PullConflict extends SandboxError {
  override name = "PullConflict";
  readonly paths: string[];

  constructor(paths: string[]) {
    const remedy = "merge the workspace's version of each into yours and name it in merged: [...], or pass force: true to lose the changes here";
    super(`nothing was written, since both sides have changed ${some(paths)}; ${remedy}`);
    this.paths = paths;
  }
}

/** Each field is sorted, so a folder comes before what is in it. */
export interface Plan {
  writes: Map<string, string>;
  deletions: string[];
  /** The user undid what an earlier pull wrote to these, so they stay as they are. */
  undone: string[];
}

/** A path in `merged` is left alone, as long as it still has the state that is given there. */
export async function decide(folder: string, incoming: Map<string, Incoming>, merged: Map<string, State>, force: boolean): Promise<Plan> {
  const disk = new Disk(folder);
  const wanted = new Map<string, State>();
  const settled = new Map<string, State>();
  const conflicts = [];
  const undone = [];
  for (const [path, each] of sorted(incoming)) {
    const state = await disk.state(path);
    if (state === each.new) {
      settled.set(path, state);
    } else if (merged.get(path) === state) {
      continue;
    } else if (each.isFromWorkspace(state) || (force && state === each.old)) {
      wanted.set(path, each.new);
    } else if (each.conflictsWith(state)) {
      wanted.set(path, each.new);
      conflicts.push(path);
    } else if (state === each.old && each.new !== FOLDER) {
      undone.push(path);
    }
  }
  if (conflicts.length > 0 && !force) throw new PullConflict(conflicts);

  const deletions = [...wanted.keys()].filter((path) => wanted.get(path) === null);
  // Where case does not count, a file that was renamed from `a` to `A` seems to be there until `a` is deleted.
  const deleted = new Set(deletions.map(folded));
  for (const [path, state] of settled) {
    if (deleted.has(folded(path))) wanted.set(path, state);
  }
  const writes = new Map(sorted(wanted).filter((entry): entry is [string, string] => entry[1] !== null));

  for (const path of writes.keys()) await checkRoom(disk, path, wanted);
  return { writes, deletions, undone };
}

/** Even a forced pull removes no file that the workspace never had, and writes through no link. */
async function checkRoom(disk: Disk, path: string, wanted: Map<string, State>): Promise<void> {
  const blocker = await disk.blocker(path);
  if (blocker && wanted.get(blocker) !== FOLDER) {
    throw new SandboxError(`${some([path])} lies under ${some([blocker])}, which is a file or a symbolic link here; move that`);
  }

  if (wanted.get(path) === FOLDER || (await disk.state(path)) !== FOLDER) return;
  for await (const inside of descendants(join(disk.folder, path))) {
    if (wanted.get(`${path}/${inside}`) === null) continue;
    throw new SandboxError(`a file must replace the folder ${some([path])}, which holds ${some([inside])}; move that`);
  }
}

function sorted<T>(byPath: Map<string, T>): [string, T][] {
  return [...byPath].sort(([a], [b]) => (a < b ? -1 : 1));
}
