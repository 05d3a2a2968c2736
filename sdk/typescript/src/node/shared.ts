/** Finds the files of a folder that git would share: those that it tracks, and those that it does not ignore. */

import * as fs from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { SandboxError } from "../connection.js";
import { some } from "../quoting.js";
import { above, descendants, names, raw, unless } from "./disk.js";
import { fields, git, hasGit, isBare, isInGitDir, isInRepository, isInstalled, line, prefixOf, top } from "./git.js";

/** Limit: No policy lets a workspace hold more files and folders. */
const MAX_ENTRIES = 100_000;

/** A listing tells whether git would share a path, or something under it. Without a listing, all paths are sent. */
type GitListing = ((name: string) => boolean) | undefined;

/** Paths are relative to the folder. No link in it is followed. */
export class Shared {
  /** A folder comes before what is in it. No `.git` is among them. */
  readonly entries = new Map<string, string>();
  /** A folder stands for all that is in it. */
  readonly leftOut: string[] = [];
  /** These are the repository that the folder is in and those under it. A key is empty, or ends in a slash. */
  readonly repositories = new Map<string, string>();
  readonly #gitignore: boolean;
  readonly #hasGit: boolean;

  private constructor(gitignore: boolean, hasGit: boolean) {
    this.#gitignore = gitignore;
    this.#hasGit = hasGit;
  }

  /** `folder` has its own links resolved. Git may use `scratch`. */
  static async of(folder: string, gitignore: boolean, scratch: string): Promise<Shared> {
    if (await isInGitDir(folder)) {
      throw new SandboxError(`${some([folder])} holds git's own files, such as credentials; send a checkout of it`);
    }
    const shared = new Shared(gitignore, await isInstalled());
    const listing = (await isInRepository(folder)) ? await shared.#enter(folder, "") : await shared.#withoutRepository(folder, scratch);
    await shared.#walk(folder, "", listing);
    shared.leftOut.sort();
    return shared;
  }

  async #enter(folder: string, prefix: string): Promise<GitListing> {
    if (this.#hasGit && (!prefix || !(await prefixOf(folder)))) this.repositories.set(prefix, folder);
    return this.#gitignore ? ask(folder, prefix) : undefined;
  }

  /** An empty repository lets git apply the folder's .gitignore files and the user's own rules. */
  async #withoutRepository(folder: string, scratch: string): Promise<GitListing> {
    if (!this.#gitignore || !(this.#hasGit || (await hasRules(folder)))) return undefined;
    const empty = join(scratch, "empty");
    await git(folder, ["init", "-q", "--bare", "--template=", empty]);
    return ask(folder, "", [`--git-dir=${empty}`, "--work-tree=."]);
  }

  async #walk(folder: string, prefix: string, listing: GitListing): Promise<void> {
    for (const own of await names(folder)) {
      const name = prefix + own;
      const path = join(folder, own);
      const found = await fs.lstat(raw(path));
      if (own.toLowerCase() === ".git" || !(found.isDirectory() || found.isFile() || found.isSymbolicLink())) continue;
      // Git lists no empty folder.
      const isUnlisted = listing?.(name) === false && (await holdsAFile(path));
      if (isUnlisted || (found.isDirectory() && (await this.#isUntrackedBare(path)))) {
        this.leftOut.push(name);
        continue;
      }

      this.entries.set(name, path);
      if (this.entries.size > MAX_ENTRIES) throw new SandboxError(`the folder has over ${MAX_ENTRIES} files and folders; send less`);
      if (found.isDirectory()) await this.#walk(path, `${name}/`, (await hasGit(path)) ? await this.#enter(path, `${name}/`) : listing);
    }
  }

  /** Such a repository's config can hold a token. One that is committed, as a fixture, is shared already. */
  async #isUntrackedBare(folder: string): Promise<boolean> {
    if (!(await isBare(folder))) return false;
    if (!(this.#hasGit && (await isInRepository(dirname(folder))))) return true;
    return !(await git(dirname(folder), ["--literal-pathspecs", "ls-files", "--", `${basename(folder)}/HEAD`]));
  }
}

/** Git calls no folder ignored that has a tracked file. */
export async function isIgnored(folder: string): Promise<boolean> {
  if (!(await isInRepository(folder)) || (await isInGitDir(folder))) return false;
  // Asked from inside, git would apply the folder's own .gitignore to it.
  const way = (await prefixOf(folder)).slice(0, -1);
  return way !== "" && (await git(await top(folder), ["check-ignore", `./${way}`], { mayBeMissing: true })) !== "";
}

async function ask(folder: string, prefix: string, location: string[] = []): Promise<GitListing> {
  const ignoresCase = (await line(folder, [...location, "config", "--bool", "core.ignoreCase"], { mayBeMissing: true })) === "true";
  // Git folds the case of ASCII letters only.
  const key = (name: string) => (ignoresCase ? name.replace(/[A-Z]/g, (letter) => letter.toLowerCase()) : name).replace(/\/$/, "");
  const listed = await fields(folder, [...location, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
  const keys = new Set(listed.map((path) => key(prefix + path)).flatMap((path) => [path, ...above(path)]));
  return (name) => keys.has(key(name));
}

/** A path that is itself a file counts too. */
async function holdsAFile(path: string): Promise<boolean> {
  if (!(await fs.lstat(raw(path))).isDirectory()) return true;
  // A container's data folder is often both ignored and closed to the user.
  const inside = await unless(names(path), ["EACCES"]);
  for (const name of inside ?? []) if (await holdsAFile(join(path, name))) return true;
  return inside === undefined;
}

async function hasRules(folder: string): Promise<boolean> {
  for await (const path of descendants(folder)) if (basename(path) === ".gitignore") return true;
  return false;
}
