/** Sends what git would share of a folder, with a new `.git` for each repository in it. */

import { openAsBlob } from "node:fs";
import * as fs from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join, resolve } from "node:path";
import { SandboxError } from "../connection.js";
import { some } from "../quoting.js";
import type { Workspace } from "../workspace.js";
import { pack } from "./archive.js";
import { descendants, raw, realpath } from "./disk.js";
import { prefixOf } from "./git.js";
import { rebuild } from "./history.js";
import { hooksIn, IN_GIT_DIR, IN_SUBFOLDER, ofSubfolder } from "./origin.js";
import * as records from "./records.js";
import { isIgnored, Shared } from "./shared.js";
import { Disk, encoded } from "./state.js";

export interface PushOptions {
  /** The workspace's folder. Default: /work. */
  path?: string;
  /** Removes what is in that folder first. */
  replace?: boolean;
  /** With false, what git ignores is sent too. */
  gitignore?: boolean;
  /** Writes every file of the folder, even over the workspace's changes. */
  force?: boolean;
}

export interface Pushed {
  snapshot: string;
  /** The paths that were not sent, where a folder stands for all in it. */
  leftOut: string[];
}

/**
 * Copies in a folder of this machine, or one file. What git ignores is left out, and a note names it. A repository's
 * history is sent without its remotes, credentials and hooks. A later push carries your changes and deletions, and leaves
 * the workspace's. It is refused if both have changed one path.
 */
export async function pushFolder(workspace: Workspace, source: string, options: PushOptions = {}): Promise<Pushed> {
  const scratch = await fs.mkdtemp(resolve(tmpdir(), "sandboxrun-"));
  try {
    return await push(workspace, source, options, scratch);
  } finally {
    await fs.rm(scratch, { recursive: true, force: true });
  }
}

async function push(workspace: Workspace, source: string, options: PushOptions, scratch: string): Promise<Pushed> {
  const { path = ".", replace = false, gitignore = true, force = false } = options;
  const real = await realpath(source);
  if ((await fs.stat(raw(real))).isFile()) {
    const archive = await packed(new Map([[basename(source), real]]), scratch);
    return { snapshot: await workspace.push(archive, { path, replace }), leftOut: [] };
  }
  if (gitignore && (await isIgnored(real))) throw new SandboxError(`git ignores all of ${some([source])}; pass gitignore: false to push it`);

  const shared = await Shared.of(real, gitignore, scratch);
  const sent = [...shared.entries.keys()];
  const members = new Map([...shared.entries, ...(await repositoryFiles(shared, scratch))]);
  const describe = () => workspace.changes(path, { gitignore: false, trust: true, optional: true });

  let snapshot: string;
  let record: records.FolderRecord;
  if (replace) {
    snapshot = await workspace.push(await packed(members, scratch), { path, replace });
    record = { ...records.newRecord(await describe()), pushed: sent };
  } else {
    const answer = await describe();
    const saved = await records.load(real, workspace.name);
    const earlier = saved && records.appliesTo(saved, answer) ? saved : records.newRecord(answer);
    const disk = new Disk(real);
    const deleted = await findDeleted(earlier, disk);
    // The files are hashed before they are sent, so that an edit in between counts as the user's own.
    record = await nextRecord(earlier, disk, sent, deleted);
    const body = new Blob([preamble(earlier, deleted), await packed(members, scratch)]);
    snapshot = await workspace.push(body, { path, merge: true, force });
  }

  const note = workspace.sandbox.onNote;
  await records.save(real, workspace.name, record).catch((error: unknown) => {
    note(`the push was not recorded (${error}), so the next will not carry your deletions; set XDG_STATE_HOME to a writable folder`);
  });
  const remedy = gitignore ? "; gitignore: false sends what git ignores" : "";
  if (shared.leftOut.length > 0) note(`the push left out ${some(shared.leftOut)}${remedy}`);
  return { snapshot, leftOut: shared.leftOut };
}

async function findDeleted(record: records.FolderRecord, disk: Disk): Promise<Set<string>> {
  const deleted = new Set<string>();
  const pulled = [...record.paths.keys()].filter((path) => record.paths.get(path)?.new !== null);
  for (const path of [...record.pushed, ...pulled]) {
    if (await disk.isMissing(path)) deleted.add(path);
  }
  return deleted;
}

/** Gives the lines that tell the service what the folder has had, so that it can tell who changed each path. */
function preamble(record: records.FolderRecord, deleted: Set<string>): string {
  const kind = record.whole ? "copied" : "pulled";
  const pulls = Array.from(record.paths, ([path, each]) => ({ [kind]: { path: encoded(path), ...each } }));
  const deletions = Array.from(deleted, (path) => ({ deleted: encoded(path) }));
  const lines = [...pulls, ...deletions].map((fact) => `${JSON.stringify(fact)}\n`);
  return `${lines.join("")}\n`;
}

/** What was pulled still counts where the user has not changed it, since the push leaves those paths alone. */
async function nextRecord(record: records.FolderRecord, disk: Disk, sent: string[], deleted: Set<string>): Promise<records.FolderRecord> {
  const paths = new Map([...record.paths].filter(([path, each]) => !deleted.has(path) || each.new === null));
  for (const path of sent) {
    const pulled = paths.get(path);
    if (record.whole) paths.set(path, { old: null, new: await disk.state(path) });
    else if (pulled && pulled.new !== (await disk.state(path))) paths.delete(path);
  }
  const pushed = [...new Set([...record.pushed, ...sent])].filter((path) => !deleted.has(path));
  return { ...record, paths, pushed };
}

async function packed(members: Map<string, string>, scratch: string): Promise<Blob> {
  const file = join(scratch, "archive.tar");
  await fs.writeFile(file, pack(members));
  return openAsBlob(file);
}

/** Builds in `scratch` what stands for each repository, and gives the source of each name in the archive. */
async function repositoryFiles(shared: Shared, scratch: string): Promise<Map<string, string>> {
  const members = new Map<string, string>();
  for (const [prefix, folder] of shared.repositories) {
    const built = await fs.mkdtemp(join(scratch, "built-"));
    await build(folder, built);
    for await (const path of descendants(built)) members.set(prefix + path, join(built, path));
  }
  return members;
}

/** A subfolder gets no `.git`, whose history would hold the rest of the repository. */
async function build(folder: string, built: string): Promise<void> {
  const prefix = await prefixOf(folder);
  if (prefix) return fs.writeFile(join(built, IN_SUBFOLDER), JSON.stringify(await ofSubfolder(folder, prefix)));
  await rebuild(folder, join(built, ".git"));
  const hooks = await hooksIn(folder);
  if (hooks.length > 0) await fs.writeFile(join(built, ".git", IN_GIT_DIR), JSON.stringify({ hooks }));
}
