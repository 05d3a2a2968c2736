/**
 * Reads paths of this machine. A name need not be UTF-8, so a byte that is not text is kept in a string as a lone surrogate,
 * and `raw` gives the bytes that every call of `node:fs` needs.
 */

import { isUtf8 } from "node:buffer";
import type { Stats } from "node:fs";
import * as fs from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";

const ESCAPE = 0xdc00;

export function text(bytes: Buffer): string {
  return bytes.toString("latin1").replace(/[\x80-\xff]+/g, (run) => {
    const part = Buffer.from(run, "latin1");
    return isUtf8(part) ? part.toString() : Array.from(part, (byte) => String.fromCharCode(ESCAPE + byte)).join("");
  });
}

export function raw(path: string): Buffer {
  const parts = path.split(/([\udc80-\udcff])/u);
  return Buffer.concat(parts.map((part, index) => (index % 2 ? Buffer.of(part.charCodeAt(0) - ESCAPE) : Buffer.from(part))));
}

/** Gives `undefined` if the call fails with one of the codes, which by default say that nothing is at the path. */
export function unless<T>(call: Promise<T>, codes = ["ENOENT", "ENOTDIR"]): Promise<T | undefined> {
  return call.catch((error: unknown) => {
    if (codes.includes((error as NodeJS.ErrnoException).code ?? "")) return undefined;
    throw error;
  });
}

export function lstat(path: string): Promise<Stats | undefined> {
  return unless(fs.lstat(raw(path)));
}

/** Follows links, and gives `undefined` for one that leads nowhere. */
export function stat(path: string): Promise<Stats | undefined> {
  return unless(fs.stat(raw(path)), ["ENOENT", "ENOTDIR", "ELOOP"]);
}

export async function names(folder: string): Promise<string[]> {
  return (await fs.readdir(raw(folder), "buffer")).map(text).sort();
}

/** Lists all that is under a folder, relative to it, with a folder before what is in it. No link is followed. */
export async function* descendants(folder: string): AsyncGenerator<string> {
  for (const name of await names(folder)) {
    yield name;
    if (!(await lstat(join(folder, name)))?.isDirectory()) continue;
    for await (const path of descendants(join(folder, name))) yield `${name}/${path}`;
  }
}

/** Resolves the links of a path that need not exist, including a link to something that does not exist yet. */
export async function realpath(path: string): Promise<string> {
  const real = await unless(fs.realpath(raw(path), "buffer"));
  if (real) return text(real);
  const parent = await realpath(dirname(resolve(path)));
  const own = join(parent, basename(resolve(path)));
  const target = await unless(fs.readlink(raw(own), "buffer"), ["ENOENT", "ENOTDIR", "EINVAL"]);
  return target ? realpath(resolve(parent, text(target))) : own;
}

/** Gives an absolute path and each folder above it. */
export function withAncestors(path: string): string[] {
  return dirname(path) === path ? [path] : [path, ...withAncestors(dirname(path))];
}

/** Gives the folders on the way to a relative path, from the top down. */
export function above(path: string): string[] {
  return Array.from(path.matchAll(/\//g), ({ index }) => path.slice(0, index));
}

/** Wraps `compute` so that it is called only once for each path. */
export function cached<T>(compute: (path: string) => Promise<T>): (path: string) => Promise<T> {
  const known = new Map<string, Promise<T>>();
  return (path) => {
    const value = known.get(path) ?? compute(path);
    known.set(path, value);
    return value;
  };
}
