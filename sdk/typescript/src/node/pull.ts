/** Brings a workspace's changes into a folder of this machine, and keeps the work that the user did there. */

import { randomUUID } from "node:crypto";
import * as fs from "node:fs/promises";
import { join } from "node:path";
import { SandboxError } from "../connection.js";
import { some } from "../quoting.js";
import type { Changes } from "../types.js";
import type { FolderOptions, Workspace } from "../workspace.js";
import { apply } from "./apply.js";
import { stage, type Staged } from "./archive.js";
import { above, withAncestors, lstat, names, raw, realpath, unless } from "./disk.js";
import { isInGitDir } from "./git.js";
import { heldBack } from "./held.js";
import { Incoming } from "./incoming.js";
import { findMerged, type Reader } from "./merged.js";
import { decide, type Plan } from "./plan.js";
import * as records from "./records.js";
import { decoded, FOLDER, onDisk, type Transition, transitionOf } from "./state.js";

const STAGING = ".sandboxrun-pull-";
/** With these parameters, the routes `changes` and `archive` give all of a folder. */
const EVERYTHING = { since: "empty", gitignore: false };

export interface PullOptions {
  /** The workspace's folder. Default: /work. */
  path?: string;
  /** An earlier snapshot that is still kept. Default: the current one. */
  snapshot?: string;
  /** Takes the workspace's side of each conflict. */
  force?: boolean;
  /** Keeps your version of these paths, whose conflicts you have resolved. They are relative to the folder. */
  merged?: string[];
  /** Also brings what a tool would run unasked, and links that lead out of the folder. */
  trust?: boolean;
  /** With false, new files that git ignores come too. */
  gitignore?: boolean;
}

/** Paths are relative to the folder, and the code chose them. A folder that was left out stands for all in it. */
export interface Pulled {
  snapshot: string;
  written: string[];
  deleted: string[];
  /** These are new, and git ignores them. */
  ignored: string[];
  /** The reason is `git` for git's own files, `tool` for what a tool would run unasked, or `link` for one that leads out. */
  heldBack: Map<string, string>;
  /** The user undid what an earlier pull wrote to these, so only `force` writes them again. */
  undone: string[];
}

/** One folder of a workspace at one snapshot, and the local folder that it goes to. */
interface Source {
  workspace: Workspace;
  path: string;
  params: FolderOptions;
  answer: Changes;
  folder: string;
  isEmpty: boolean;
  record: records.FolderRecord;
}

/**
 * Brings a folder's changes into one of this machine. An empty folder gets all of it. If both sides have changed a path,
 * it throws `PullConflict` before any write. It never writes git's own files.
 */
export async function pullFolder(workspace: Workspace, destination: string, { force = false, merged = [], ...options }: PullOptions = {}): Promise<Pulled> {
  const source = await ask(workspace, destination, options);
  const { answer, folder, record } = source;
  const ignored = answer.ignored.map(decoded);
  const held = new Map<string, string>(answer.heldBack.map(({ path, reason }) => [decoded(path), reason]));
  const diffs = record.whole ? new Map<string, records.Diffed[]>() : await records.diffs(answer);

  const reverted = await findReverted(source, [...record.paths.keys(), ...diffs.keys()], new Set([...ignored, ...held.keys()]));
  const changes = new Map([...changesOf(answer), ...reverted]);
  for (const [path, reason] of await heldBack(folder, changes, options.trust ?? false)) {
    held.set(path, reason);
    changes.delete(path);
  }

  const incoming = new Map<string, Incoming>();
  for (const [path, change] of changes) incoming.set(path, new Incoming(path, change, answer.since, record, diffs.get(path)));
  const read: Reader = async (path, snapshot) => (await workspace.read(`${source.path || "."}/${path}`, { snapshot })).body as AsyncIterable<Uint8Array>;
  const kept = await findMerged(folder, incoming, answer.snapshot, read, new Set(merged));

  const first = await decide(folder, incoming, kept, force);
  const needsAll = record.whole || [...reverted.keys()].some((path) => first.writes.has(path));
  const plan = await withStaged(source, first, needsAll, async (staged) => {
    // The user may have saved a file during the download.
    const final = await decide(folder, incoming, kept, force);
    await check(final, staged);
    // This lets the next pull complete a copy that was interrupted. The second save reports a failure.
    if (source.isEmpty) await records.save(folder, workspace.name, record).catch(() => undefined);
    await apply(folder, final, staged, source.isEmpty);
    return final;
  });

  const note = workspace.sandbox.onNote;
  const paths = new Map([...record.paths, ...changes]);
  const next = { ...records.newRecord(answer), whole: record.whole, snapshot: answer.snapshot, paths, pushed: record.pushed };
  await records.save(folder, workspace.name, next).catch((error: unknown) => {
    note(`the pull was not recorded (${error}), so the next may find false conflicts; set XDG_STATE_HOME to a writable folder`);
  });
  if (ignored.length > 0) note(`the pull left out ${some(ignored)}; gitignore: false brings what git ignores`);
  const risky = [...held.keys()].filter((path) => held.get(path) !== "git");
  if (risky.length > 0) note(`the pull held back ${some(risky)}, which a tool could run or follow; read them, then pass trust: true`);
  if (plan.undone.length > 0) note(`you undid an earlier pull of ${some(plan.undone)}; force: true brings them again`);

  const written = [...plan.writes.keys()].filter((path) => plan.writes.get(path) !== FOLDER);
  const deleted = [];
  for (const path of plan.deletions) if (!(await lstat(join(folder, path)))) deleted.push(path);
  return { snapshot: answer.snapshot, written, deleted, ignored, heldBack: held, undone: plan.undone };
}

/** A folder that began empty gets all the files, and any other gets what differs from the baseline. */
async function ask(workspace: Workspace, destination: string, { path = ".", snapshot, gitignore = true, trust = false }: PullOptions): Promise<Source> {
  const folder = await realpath(destination);
  if (await isInGitDir(folder)) {
    throw new SandboxError(`${some([destination])} holds git's own files, which git runs; pull into another folder`);
  }
  const isEmpty = ((await unless(names(folder), ["ENOENT"])) ?? []).every((name) => name.startsWith(STAGING));
  const record = isEmpty ? undefined : await records.load(folder, workspace.name);
  const isWhole = isEmpty || record?.whole === true;

  const answer = await workspace.changes(path, { snapshot, gitignore, trust, ...(isWhole ? EVERYTHING : {}) });
  const params = { snapshot: answer.snapshot, gitignore, trust };
  const source = { workspace, path, params, answer, folder, isEmpty };
  if (record && records.appliesTo(record, answer)) return { ...source, record };

  // With no sequence number yet, every diff counts as later than the last pull.
  const fresh = { ...records.newRecord(answer), sequence: null, whole: isEmpty };
  return { ...source, record: fresh, answer: record?.whole ? await workspace.changes(path, params) : answer };
}

function changesOf(answer: Changes): Map<string, Transition> {
  return new Map(answer.changes.map((change) => [decoded(change.path), transitionOf(change)]));
}

/** Finds the paths that came here as changes, and have since gone back to the baseline or been pushed. */
async function findReverted(source: Source, earlier: string[], leftOut: Set<string>): Promise<Map<string, Transition>> {
  const changes = changesOf(source.answer);
  const isOutside = (path: string, others: Set<string>) => ![path, ...above(path)].some((step) => others.has(step));
  const paths = earlier.filter((path) => !changes.has(path) && isOutside(path, leftOut));
  if (paths.length === 0) return new Map();

  const answer = source.record.whole ? source.answer : await source.workspace.changes(source.path, { ...source.params, ...EVERYTHING });
  const everything = changesOf(answer);
  const held = new Set(answer.heldBack.map(({ path }) => decoded(path)));
  return new Map(
    paths.filter((path) => isOutside(path, held)).map((path) => {
      const state = everything.get(path)?.new ?? null;
      return [path, { old: state, new: state }];
    }),
  );
}

/** Downloads what the plan writes. If that fails, the folder is as it was, or missing as it was. */
async function withStaged(source: Source, plan: Plan, needsAll: boolean, use: (staged: Map<string, Staged>) => Promise<Plan>): Promise<Plan> {
  const missing = [];
  for (const step of withAncestors(source.folder)) if (!(await lstat(step))) missing.push(step);
  await fs.mkdir(raw(source.folder), { recursive: true });
  if (plan.writes.size === 0) return use(new Map());

  const staging = join(source.folder, STAGING + randomUUID());
  await fs.mkdir(raw(staging), { mode: 0o700 });
  try {
    const answer = await source.workspace.pull(source.path, { ...source.params, ...(needsAll ? EVERYTHING : { since: source.answer.since }) });
    return await use(await stage(answer.body as AsyncIterable<Uint8Array>, staging, source.isEmpty));
  } finally {
    await fs.rm(raw(staging), { recursive: true, force: true });
    // These are empty only if the pull failed.
    for (const step of missing) await unless(fs.rmdir(raw(step)), ["ENOTEMPTY", "EEXIST"]);
  }
}

async function check(plan: Plan, staged: Map<string, Staged>): Promise<void> {
  for (const [path, state] of plan.writes) {
    const file = staged.get(path)?.file;
    if (state === FOLDER || (file && (await onDisk(file)) === state)) continue;
    throw new SandboxError(`${some([path])} changed during the pull, so nothing was written; try again`);
  }
}
