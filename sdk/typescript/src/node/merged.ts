/** Finds the files that both sides have changed, but in which the user has merged the workspace's change already. */

import { createReadStream } from "node:fs";
import { join } from "node:path";
import { SandboxError } from "../connection.js";
import { raw } from "./disk.js";
import type { Incoming, Version } from "./incoming.js";
import { contentHash, Disk, isExecutable, isFile, type State } from "./state.js";

/** Limit: The largest file in which a pull looks for a change that was merged. */
const MAX_BYTES = 4 << 20;
/** Limit: The steps that one comparison of two files may take. */
const MAX_STEPS = 2_000_000;

/** A reader gives a file of the workspace. */
export type Reader = (path: string, snapshot: string) => Promise<AsyncIterable<Uint8Array>>;

/** Gives the local state of each such path. The user vouches for the paths in `named`. */
export async function findMerged(folder: string, incoming: Map<string, Incoming>, snapshot: string, read: Reader, named: Set<string>): Promise<Map<string, State>> {
  const disk = new Disk(folder);
  const merged = new Map<string, State>();
  for (const [path, each] of incoming) {
    if (!each.mayConflict() || !each.conflictsWith(await disk.state(path))) continue;
    if (named.has(path) || (await isMerged(disk, path, each, snapshot, read))) merged.set(path, await disk.state(path));
  }
  return merged;
}

async function isMerged(disk: Disk, path: string, incoming: Incoming, snapshot: string, read: Reader): Promise<boolean> {
  const local = await disk.state(path);
  if (!isFile(local) || !isFile(incoming.new)) return false;
  if (![incoming.known.state, local].map(isExecutable).includes(isExecutable(incoming.new))) return false;

  const ours = await checked(local, createReadStream(raw(join(disk.folder, path))));
  const theirs = await download(path, { state: incoming.new, snapshot }, read);
  if (!ours || !theirs) return false;

  for (const version of [incoming.known, ...incoming.superseded]) {
    if (version.state === incoming.new) continue;
    const base = await download(path, version, read);
    if (!base || !hasChange(base, theirs, ours)) return false;
  }
  return true;
}

/** Gives `undefined` if the content cannot be had, as when its snapshot is no longer kept. */
async function download(path: string, { state, snapshot }: Version, read: Reader): Promise<Buffer | undefined> {
  if (state === null) return Buffer.alloc(0);
  if (!snapshot || !isFile(state)) return undefined;
  try {
    return await checked(state, await read(path, snapshot));
  } catch (error) {
    if (error instanceof SandboxError) return undefined;
    throw error;
  }
}

async function checked(state: State, source: AsyncIterable<Uint8Array>): Promise<Buffer | undefined> {
  const chunks = [];
  let size = 0;
  for await (const chunk of source) {
    size += chunk.length;
    if (size > MAX_BYTES) return undefined;
    chunks.push(chunk);
  }
  const content = Buffer.concat(chunks);
  return state?.endsWith(contentHash(content)) ? content : undefined;
}

/**
 * Tells whether a shortest edit from `base` to `ours` leads through `theirs`. It does not if `ours` lacks a line that
 * `theirs` added, or still has one that `theirs` removed.
 */
function hasChange(base: Buffer, theirs: Buffer, ours: Buffer): boolean {
  const first = distance(base, theirs);
  const second = distance(theirs, ours);
  return first !== undefined && second !== undefined && distance(base, ours) === first + second;
}

/** Counts the fewest lines to add and remove, by Myers' algorithm. Gives `undefined` if that takes too long. */
function distance(before: Buffer, after: Buffer): number | undefined {
  const oldLines = before.toString("latin1").split("\n");
  const newLines = after.toString("latin1").split("\n");
  const inOld = new Set(oldLines);
  const inNew = new Set(newLines);
  const left = oldLines.filter((line) => inNew.has(line));
  const right = newLines.filter((line) => inOld.has(line));
  const unshared = oldLines.length + newLines.length - left.length - right.length;

  const furthest = new Map([[1, 0]]);
  let steps = 0;
  for (let edits = 0; steps <= MAX_STEPS; edits++) {
    for (let diagonal = -edits; diagonal <= edits; diagonal += 2) {
      const start = Math.max(furthest.get(diagonal + 1) ?? -1, (furthest.get(diagonal - 1) ?? -1) + 1);
      let end = start;
      while (end < left.length && left[end] === right[end - diagonal]) end++;
      if (end >= left.length && end - diagonal >= right.length) return unshared + edits;
      furthest.set(diagonal, end);
      steps += 1 + end - start;
    }
  }
  return undefined;
}
