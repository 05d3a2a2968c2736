/**
 * Records what was pushed, pulled and diffed, so that the workspace's earlier work is not taken for the user's own. The
 * command line keeps the same files. If a record is lost, there are more conflicts, but nothing more is overwritten.
 */

import { randomUUID } from "node:crypto";
import * as fs from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, isAbsolute, join } from "node:path";
import type { Changes } from "../types.js";
import { raw } from "./disk.js";
import { decoded, encoded, sha256, type Transition, transitionOf } from "./state.js";

/** What has passed between one local folder and one workspace. */
export interface FolderRecord {
  /** This is the workspace's UID. */
  workspace: string;
  folder: string;
  /** The workspace's snapshot had this sequence number when the record was last renewed. */
  sequence?: number | null;
  /** A folder that began as a whole copy is compared with the empty snapshot, and not with the baseline. */
  whole: boolean;
  /** The last pull read this snapshot, and brought these paths. */
  snapshot?: string | null;
  paths: Map<string, Transition>;
  /** Pushes of the folder have sent these paths. */
  pushed: string[];
}

/** A change that a diff held. The user may have applied it. */
export interface Diffed extends Transition {
  snapshot?: string | null;
  sequence?: number | null;
}

type SavedRecord = Omit<FolderRecord, "paths" | "pushed"> & { paths: Record<string, Transition>; pushed?: string[] };

export function newRecord(answer: Changes): FolderRecord {
  const sequence = answer.lineage[0]?.sequence ?? null;
  return { workspace: answer.workspace, folder: answer.folder, sequence, whole: false, paths: new Map(), pushed: [] };
}

export function appliesTo(record: FolderRecord, answer: Changes): boolean {
  return record.folder === answer.folder && isInHistory(answer, record.workspace, record.sequence);
}

/** A workspace that was restored from a stale backup lacks what the user pulled later, and must not revert it. */
function isInHistory(answer: Changes, uid: string, sequence: number | null = null): boolean {
  if (sequence === null) return uid === answer.workspace;
  return answer.lineage.some((each) => each.uid === uid && sequence <= each.sequence);
}

export async function load(local: string, name: string): Promise<FolderRecord | undefined> {
  try {
    const saved = JSON.parse(await fs.readFile(folderFile(local, name), "utf8")) as SavedRecord;
    const paths = new Map(Object.entries(saved.paths).map(([path, each]) => [decoded(path), transitionOf(each)]));
    return { ...saved, paths, pushed: (saved.pushed ?? []).map(decoded) };
  } catch {
    return undefined;
  }
}

export async function save(local: string, name: string, record: FolderRecord): Promise<void> {
  const changed = [...record.paths].filter(([, each]) => each.old !== each.new);
  const paths = Object.fromEntries(changed.map(([path, each]) => [encoded(path), each]));
  const saved: SavedRecord = { ...record, paths, pushed: record.pushed.map(encoded) };

  const file = folderFile(local, name);
  const partial = `${file}.${randomUUID()}`;
  await fs.mkdir(dirname(file), { recursive: true });
  await fs.writeFile(partial, JSON.stringify(saved), { mode: 0o600 });
  await fs.rename(partial, file);
}

/** Gives what diffs held, by the path under the folder that `answer` describes. */
export async function diffs(answer: Changes): Promise<Map<string, Diffed[]>> {
  const found = new Map<string, Diffed[]>();
  for (const { uid } of answer.lineage) {
    for (const [path, entries] of await diffsOf(uid, `${answer.folder}/`)) {
      const valid = entries.filter((each) => isInHistory(answer, uid, each.sequence));
      found.set(path, [...(found.get(path) ?? []), ...valid]);
    }
  }
  return found;
}

async function diffsOf(uid: string, start: string): Promise<[string, Diffed[]][]> {
  try {
    const saved = JSON.parse(await fs.readFile(join(home(), "diffs", `${basename(uid)}.json`), "utf8")) as Record<string, Diffed[]>;
    const inside = Object.entries(saved).filter(([key]) => key.startsWith(start));
    return inside.map(([key, entries]) => [decoded(key.slice(start.length)), entries.map((each) => ({ ...each, ...transitionOf(each) }))]);
  } catch {
    return [];
  }
}

function folderFile(local: string, name: string): string {
  return join(home(), "pulls", `${sha256(raw(`${local}\0${name}`)).toString("hex")}.json`);
}

function home(): string {
  const named = process.env.XDG_STATE_HOME ?? "";
  return join(isAbsolute(named) ? named : join(homedir(), ".local/state"), "sandboxrun");
}
