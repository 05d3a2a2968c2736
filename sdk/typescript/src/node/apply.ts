/** Carries out a pull's plan. Each step of a path is looked at just before its use, and none may be a link. */

import * as fs from "node:fs/promises";
import { join } from "node:path";
import { SandboxError } from "../connection.js";
import { some } from "../quoting.js";
import type { Staged } from "./archive.js";
import { above, lstat, raw, unless } from "./disk.js";
import type { Plan } from "./plan.js";
import { FOLDER } from "./state.js";

/** Only a first copy gets the workspace's times. Later, an old time would hide a new file from `make`. */
export async function apply(folder: string, plan: Plan, staged: Map<string, Staged>, isFirstCopy: boolean): Promise<void> {
  for (const path of plan.deletions.toReversed()) await remove(await makeParents(folder, path));

  for (const [path, state] of plan.writes) {
    const target = await makeParents(folder, path);
    const member = staged.get(path);
    if (state === FOLDER) await makeFolder(target);
    else if (member?.file) await replace(target, member.file, member, isFirstCopy);
  }

  if (!isFirstCopy) return;
  for (const [path, state] of [...plan.writes].reverse()) {
    const member = staged.get(path);
    if (state !== FOLDER || !member) continue;
    const target = raw(await makeParents(folder, `${path}/`));
    await fs.chmod(target, member.mode | 0o700);
    await fs.utimes(target, member.modified, member.modified);
  }
}

/** Makes each folder on the way if it is missing, and gives the whole path. */
async function makeParents(folder: string, path: string): Promise<string> {
  for (const step of above(path)) {
    const found = await lstat(join(folder, step));
    if (!found) await fs.mkdir(raw(join(folder, step)));
    else if (!found.isDirectory()) throw new SandboxError(`${some([step])} has become a file or a symbolic link; pull again`);
  }
  return join(folder, path);
}

/** A folder that still holds something stays. */
async function remove(target: string): Promise<void> {
  const removal = (await lstat(target))?.isDirectory() ? fs.rmdir(raw(target)) : fs.unlink(raw(target));
  await unless(removal, ["ENOTEMPTY", "EEXIST", "ENOENT"]);
}

async function makeFolder(target: string): Promise<void> {
  if ((await lstat(target))?.isDirectory()) return;
  await remove(target);
  await fs.mkdir(raw(target));
}

async function replace(target: string, file: string, { isLink, mode, modified }: Staged, isFirstCopy: boolean): Promise<void> {
  const old = await lstat(target);
  if (!isLink) {
    const kept = (old?.mode ?? 0) & 0o666;
    const executable = mode & 0o100 ? ((kept & 0o444) >> 2) | 0o100 : 0;
    await fs.chmod(raw(file), old?.isFile() ? kept | executable : mode);
  }
  if (isFirstCopy) await fs.lutimes(raw(file), modified, modified);
  if (old?.isDirectory()) await fs.rmdir(raw(target));
  await fs.rename(raw(file), raw(target));
}
