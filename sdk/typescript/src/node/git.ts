/** Runs the user's own git, and only on the user's own folders. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join, resolve, sep } from "node:path";
import { buffer } from "node:stream/consumers";
import { SandboxError } from "../connection.js";
import { some } from "../quoting.js";
import { withAncestors, lstat, names, raw, realpath, stat, text } from "./disk.js";

/** A hook that calls this package has these set for another repository. */
const INHERITED = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX", "GIT_CONFIG"];
/** macOS skips these characters when it compares names. */
const SKIPPED = /[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]/g;
/** Some file system takes each of these names for `.git`. */
const SPELLINGS = /(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])/i;

interface GitOptions {
  given?: string;
  env?: Record<string, string>;
  /** The status 1, by which git says that it found nothing, is then no error. */
  mayBeMissing?: boolean;
}

class GitMissing extends SandboxError {}

/** Gives what git printed. */
export async function git(folder: string, args: string[], { given = "", env, mayBeMissing }: GitOptions = {}): Promise<string> {
  // Names are compared with those that the file system gives, so git must not normalise them.
  const settings = ["-c", "core.fsmonitor=false", "-c", "core.precomposeUnicode=false"];
  const inherited = Object.fromEntries(Object.entries(process.env).filter(([name]) => !INHERITED.includes(name)));

  const child = spawn("git", ["-C", folder, ...settings, ...args], { env: { ...inherited, ...env } });
  // If git stops reading, its exit status says why.
  child.stdin.on("error", () => undefined).end(raw(given));
  const [[status], output, errors] = await Promise.all([once(child, "close"), buffer(child.stdout), buffer(child.stderr)]).catch((cause: unknown) => {
    if ((cause as NodeJS.ErrnoException).code !== "ENOENT") throw cause;
    throw new GitMissing(`only git can tell what is private in ${some([folder])}; install it, or pass gitignore: false`, undefined, { cause });
  });
  if (status !== 0 && !(mayBeMissing && status === 1)) {
    const said = errors.toString().trim().slice(0, 2000);
    throw new SandboxError(`git failed in ${some([folder])}, so nothing was copied; it said ${some([said])}`);
  }
  return text(output);
}

export function isInstalled(): Promise<boolean> {
  return git(".", ["--version"]).then(Boolean, (error: unknown) => !(error instanceof GitMissing));
}

/** Gives the one line that git printed. */
export async function line(folder: string, args: string[], options?: GitOptions): Promise<string> {
  return (await git(folder, args, options)).replace(/\n$/, "");
}

/** Splits what git printed with `-z`. */
export async function fields(folder: string, args: string[], options?: GitOptions): Promise<string[]> {
  return (await git(folder, args, options)).split("\0").slice(0, -1);
}

/** Finds where the repository keeps `name`, which a linked worktree shares with the main one. */
export async function gitPath(folder: string, name: string): Promise<string> {
  return resolve(folder, await line(folder, ["rev-parse", "--git-path", name]));
}

export function top(folder: string): Promise<string> {
  return line(folder, ["rev-parse", "--show-toplevel"]);
}

/** Gives the folder's path from the repository's top. It is empty, or ends in a slash. */
export function prefixOf(folder: string): Promise<string> {
  return line(folder, ["rev-parse", "--show-prefix"]);
}

export async function hasGit(folder: string): Promise<boolean> {
  return (await lstat(join(folder, ".git"))) !== undefined;
}

export async function isInRepository(folder: string): Promise<boolean> {
  return (await Promise.all(withAncestors(folder).map(hasGit))).includes(true);
}

/** Tells whether git would take the folder for a repository's own, whatever its name. */
export async function isBare(folder: string): Promise<boolean> {
  const has = async (name: string) => (await lstat(join(folder, name))) !== undefined;
  return (await has("HEAD")) && ((await has("commondir")) || ((await has("objects")) && (await has("refs"))));
}

/** Tells whether any step of the path is `.git`, in any spelling. */
export function namesGit(path: string): boolean {
  return SPELLINGS.test(path.replace(SKIPPED, ""));
}

/** Gives the same text for all spellings that macOS takes for one path. */
export function folded(path: string): string {
  return path.replace(SKIPPED, "").replaceAll(sep, "/").normalize().toLowerCase();
}

export async function isInGitDir(folder: string): Promise<boolean> {
  return namesGit(folder) || (await Promise.all(withAncestors(folder).map(isBare))).includes(true);
}

/** Reads the user's own ignore rules and then the repository's, neither of which is committed. */
export async function excludes(folder: string): Promise<string[]> {
  const standard = join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "git/ignore");
  const named = await line(folder, ["config", "--path", "--get", "core.excludesFile"], { mayBeMissing: true });
  const global = named ? resolve(await top(folder), named) : standard;
  return [await patterns(global), await patterns(await gitPath(folder, "info/exclude"))];
}

export async function patterns(file: string): Promise<string> {
  return (await stat(file))?.isFile() ? text(await fs.readFile(raw(file))).replace(/^\ufeff/, "") : "";
}

/** Lists the files and folders that the repository runs or takes settings from, with links resolved. */
export async function hooks(folder: string): Promise<string[]> {
  const root = await top(folder);
  const hooksFolder = await gitPath(root, "hooks");
  const found = [hooksFolder];
  for (const name of (await stat(hooksFolder))?.isDirectory() ? await names(hooksFolder) : []) {
    if ((await lstat(join(hooksFolder, name)))?.isSymbolicLink()) found.push(join(hooksFolder, name));
  }

  const settings = await git(root, ["config", "-z", "--show-origin", "--list"]);
  for (const [, source = "", key = "", value = ""] of settings.matchAll(/(?:file:)?([^\0]*)\0([^\n\0]*)\n?([^\0]*)\0/g)) {
    if (key.startsWith("include") && key.endsWith(".path")) {
      found.push(value.startsWith("~/") ? join(homedir(), value.slice(2)) : resolve(dirname(resolve(root, source)), value));
    } else if (key === "core.fsmonitor" && !["", "true", "false"].includes(value)) {
      found.push(resolve(root, value));
    }
  }
  return [...new Set(await Promise.all(found.map(realpath)))].sort();
}
