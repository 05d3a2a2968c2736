/** Describes what is at a path as the service's route `changes` does. */

import { createHash } from "node:crypto";
import * as fs from "node:fs/promises";
import { join, sep } from "node:path";
import { SandboxError } from "../connection.js";
import { some } from "../quoting.js";
import { above, cached, lstat, raw, text, unless } from "./disk.js";

/** `null` means that nothing is at the path. */
export type State = string | null;

/** A path's state in the baseline, and a later state. */
export interface Transition {
  old: State;
  new: State;
}

export const FOLDER = "folder";
/** The service never says this, so it equals none of its states. */
const OTHER = "other";
const CHUNK = 64 << 10;

/** Reads the states of paths under one folder, each only once. It follows no link. */
export class Disk {
  readonly folder: string;
  readonly #ownState = cached((path) => onDisk(join(this.folder, path)));

  constructor(folder: string) {
    this.folder = folder;
  }

  async state(path: string): Promise<State> {
    return (await this.blocker(path)) ? null : this.#ownState(path);
  }

  async isMissing(path: string): Promise<boolean> {
    return (await this.blocker(path)) !== undefined || !(await lstat(join(this.folder, path)));
  }

  /** Gives the file or link that is where a folder above the path should be. */
  async blocker(path: string): Promise<string | undefined> {
    for (const step of above(path)) {
      if (![FOLDER, null].includes(await this.#ownState(step))) return step;
    }
    return undefined;
  }
}

export function isExecutable(state: State): boolean {
  return state !== null && state.startsWith("executable:");
}

export function isFile(state: State): boolean {
  return isExecutable(state) || (state !== null && state.startsWith("file:"));
}

/** Gives the hash with which a file's state ends. */
export function contentHash(content: Buffer): string {
  const version = createHash("sha256");
  for (let start = 0; start < content.length; start += CHUNK) version.update(sha256(content.subarray(start, start + CHUNK)));
  return version.digest("hex");
}

/** The last step is not followed if it is a link. */
export async function onDisk(path: string): Promise<State> {
  const found = await lstat(path);
  if (!found) return null;
  if (found.isSymbolicLink()) return `link:${sha256(await fs.readlink(raw(path), "buffer")).toString("hex")}`;
  if (found.isDirectory()) return FOLDER;
  const file = found.isFile() ? await unless(fs.open(raw(path)), ["EACCES"]) : undefined;
  if (!file) return OTHER;
  try {
    const version = createHash("sha256");
    const chunk = Buffer.alloc(CHUNK);
    for (let read = await file.read(chunk); read.bytesRead > 0; read = await file.read(chunk)) {
      version.update(sha256(chunk.subarray(0, read.bytesRead)));
    }
    return `${found.mode & 0o100 ? "executable" : "file"}:${version.digest("hex")}`;
  } finally {
    await file.close();
  }
}

export function sha256(content: Uint8Array): Buffer {
  return createHash("sha256").update(content).digest();
}

export function transitionOf(given: { old?: State; new?: State }): Transition {
  return { old: given.old ?? null, new: given.new ?? null };
}

export function decoded(encoded: string): string {
  const bytes = encoded.replace(/%([0-9a-f]{2})/gi, (_, hex: string) => String.fromCharCode(parseInt(hex, 16)));
  const path = text(Buffer.from(bytes, "latin1"));
  if (path.split("/").some((step) => ["", ".", ".."].includes(step) || step.includes(sep))) {
    throw new SandboxError(`the path ${some([path])} leads out of its folder`);
  }
  return path;
}

export function encoded(path: string): string {
  const escaped = (byte: string) => `%${byte.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0")}`;
  return raw(path).toString("latin1").replace(/[^ -~]|%/g, escaped);
}
