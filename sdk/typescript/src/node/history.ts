/**
 * Builds the `.git` that a workspace gets in place of the user's own. It has the branches, the tags and their history.
 * It has no remote, credential, hook, reflog or stash.
 */

import * as fs from "node:fs/promises";
import { dirname, join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { lstat, raw, unless } from "./disk.js";
import { excludes, fields, git, gitPath, line } from "./git.js";

/** The user's own settings must neither run a hook for the new repository nor tie its index to this machine. */
const PLAIN = ["-c", "core.hooksPath=/dev/null", "-c", "core.splitIndex=false", "-c", "core.untrackedCache=false"];
/** A partial clone has one of these settings. */
const PARTIAL_CLONE = "^(remote\\..*\\.promisor|extensions\\.partialclone)$";
/** The copy is tried again after each of these pauses. */
const PAUSES_MS = [250, 1000, 2000];

/**
 * Makes the folder `made` for the repository whose work tree is `top`. A commit can start `git gc` in the background, and
 * git may miss an object while that moves it to a pack.
 */
export async function rebuild(top: string, made: string): Promise<void> {
  for (const pause of PAUSES_MS) {
    try {
      return await rebuildOnce(top, made);
    } catch {
      await fs.rm(made, { recursive: true, force: true });
      await setTimeout(pause);
    }
  }
  return rebuildOnce(top, made);
}

async function rebuildOnce(top: string, made: string): Promise<void> {
  for (const folder of ["objects/pack", "refs/heads", "refs/tags"]) await fs.mkdir(join(made, folder), { recursive: true });
  await write(join(made, "config"), await config(top));
  await write(join(made, "info/exclude"), (await excludes(top)).map((rules) => rules && `${rules}\n`).join(""));
  await unless(fs.copyFile(raw(await gitPath(top, "shallow")), join(made, "shallow")));

  const commit = await line(top, ["rev-parse", "-q", "--verify", "HEAD"], { mayBeMissing: true });
  const branch = await line(top, ["symbolic-ref", "-q", "HEAD"], { mayBeMissing: true });
  await write(join(made, "HEAD"), branch ? `ref: ${branch}\n` : `${commit}\n`);
  await copyRefs(top, made);

  // The variable is a list, in which a path with a colon must be quoted.
  const objects = (await gitPath(top, "objects")).replace(/["\\]/g, "\\$&");
  const env = { GIT_ALTERNATE_OBJECT_DIRECTORIES: `"${objects}"` };
  const inMade = (args: string[], given = "") => git(top, [...PLAIN, `--git-dir=${made}`, `--work-tree=${top}`, ...args], { env, given });

  // Only a partial clone may lack objects. In any other, `allow-any` would silently drop those that `git gc` moves.
  const isPartial = (await git(top, ["config", "--get-regexp", PARTIAL_CLONE], { mayBeMissing: true })) !== "";
  const missing = isPartial ? "--missing=allow-any" : "--missing=error";
  const packing = ["pack-objects", "-q", "--all", "--non-empty", missing, "--delta-base-offset", join(made, "objects/pack/pack")];
  await inMade(packing).catch(async (error: unknown) => {
    if (!commit || !isPartial) throw error;
    // Git cannot walk the history of a clone that lacks old trees, so only the last commit is sent.
    await write(join(made, "shallow"), `${commit}\n`);
    await write(join(made, "packed-refs"), "");
    await fs.rm(join(made, "refs/heads"), { recursive: true });
    await write(join(made, branch || "HEAD"), `${commit}\n`);
    await inMade(packing);
  });
  if (!commit) return;
  await inMade(["read-tree", "HEAD"]);
  await inMade(["update-index", "-z", "--skip-worktree", "--stdin"], await notCheckedOut(top));
  // With those folders' trees in the index again, a commit needs none of the files that a partial clone lacks.
  await inMade(["write-tree", "--missing-ok"]);
  await inMade(["update-index", "-q", "--refresh"]);
  // The user's filter may have stored its objects here.
  await fs.rm(join(made, "lfs"), { recursive: true, force: true });
}

async function config(top: string): Promise<string> {
  const objectFormat = await line(top, ["rev-parse", "--show-object-format"]);
  const lines = ["[core]", `\trepositoryformatversion = ${objectFormat === "sha1" ? 0 : 1}`, "\tbare = false"];
  const query = ["config", "-z", "--get-regexp", "^core\\.(autocrlf|eol|filemode|symlinks)$"];
  for (const setting of await fields(top, query, { mayBeMissing: true })) {
    const [, name, value] = /^core\.(\w+)\n(\w+)$/.exec(setting) ?? [];
    if (name) lines.push(`\t${name} = ${value}`);
  }
  if (objectFormat !== "sha1") lines.push("[extensions]", `\tobjectformat = ${objectFormat}`);
  if (await lstat(join(top, ".gitmodules"))) lines.push("[submodule]", "\tactive = .");
  return `${lines.join("\n")}\n`;
}

/** In a second push, a packed branch would lose to the file that a commit in the sandbox has left. */
async function copyRefs(top: string, made: string): Promise<void> {
  const refs = await git(top, ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags"]);
  const tags = [];
  for (const ref of refs.split("\n").slice(0, -1)) {
    const [target, name = ""] = ref.split(" ");
    if (name.startsWith("refs/heads/")) await write(join(made, name), `${target}\n`);
    else tags.push(`${ref}\n`);
  }
  await write(join(made, "packed-refs"), tags.join(""));
}

/** Lists what a sparse checkout lacks, which would otherwise look deleted. */
async function notCheckedOut(top: string): Promise<string> {
  const missing = [];
  for (const entry of await fields(top, ["ls-files", "-z", "-t"])) {
    const path = entry.slice(2);
    if (entry.startsWith("S ") && !(await lstat(join(top, path)))) missing.push(`${path}\0`);
  }
  return missing.join("");
}

async function write(file: string, content: string): Promise<void> {
  await fs.mkdir(raw(dirname(file)), { recursive: true });
  await fs.writeFile(raw(file), raw(content));
}
