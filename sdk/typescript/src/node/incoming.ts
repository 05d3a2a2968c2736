/** What a pull knows of one path, from the workspace and from the records. */

import type { Diffed, FolderRecord } from "./records.js";
import { isFile, type State, type Transition } from "./state.js";

/** A state of a path, and a snapshot in which the path had it. */
export interface Version {
  state: State;
  snapshot: string | null | undefined;
}

export class Incoming {
  readonly old: State;
  readonly new: State;
  /** The last pull brought this version, or else it is the baseline's. */
  readonly known: Version;
  /** Diffs held these files since the last pull, and the workspace has changed them again. */
  readonly superseded: Version[];
  /** Diffs held these states, so a local file that has one is not the user's own work. */
  readonly #diffed: State[];

  /** A record counts only if it starts from the same baseline, which a push may have moved. */
  constructor(path: string, change: Transition, since: string, record: FolderRecord, allDiffs: Diffed[] = []) {
    this.old = change.old;
    this.new = change.new;
    const pulled = record.paths.get(path);
    this.known = pulled?.old === change.old ? { state: pulled.new, snapshot: record.snapshot } : { state: change.old, snapshot: since };

    const diffs = allDiffs.filter((diff) => diff.old === change.old);
    const later = diffs.filter((diff) => (diff.sequence ?? 0) > (record.sequence ?? 0));
    const versions = later.map((diff) => ({ state: diff.new, snapshot: diff.snapshot }));
    this.superseded = versions.filter(({ state }) => isFile(state) && state !== change.new && state !== this.known.state);
    this.#diffed = diffs.map((diff) => diff.new);
  }

  mayConflict(): boolean {
    return this.known.state !== this.new || this.superseded.length > 0;
  }

  isFromWorkspace(local: State): boolean {
    return local === this.known.state || this.#diffed.includes(local);
  }

  /** The user's file may hold a merged diff, so a change that the workspace has taken back counts too. */
  conflictsWith(local: State): boolean {
    if (local === this.new || this.isFromWorkspace(local)) return false;
    return this.known.state !== this.new || (this.superseded.length > 0 && isFile(local));
  }
}
