/** Packs local files into a tar archive, and unpacks one for a pull. It follows no link. */

import { createReadStream } from "node:fs";
import * as fs from "node:fs/promises";
import { join } from "node:path";
import { SandboxError } from "../connection.js";
import { some } from "../quoting.js";
import { BLOCK, headers, type Member, padding, Parser, TYPES } from "./tar.js";
import { raw, text } from "./disk.js";

/** A member that waits to be renamed into its place. A folder has no `file`. */
export interface Staged {
  file: string | undefined;
  isLink: boolean;
  mode: number;
  modified: string;
}

/** `members` gives the source of each name. FIFOs and sockets are skipped. */
export async function* pack(members: Map<string, string>): AsyncGenerator<Uint8Array> {
  const firstNames = new Map<string, string>();
  for (const [name, source] of members) {
    const found = await fs.lstat(raw(source), { bigint: true });
    const inode = `${found.dev}/${found.ino}`;
    const first = firstNames.get(inode);
    const member = { path: raw(name), target: raw(""), mode: Number(found.mode) & 0o7777, size: 0, modified: seconds(found.mtimeNs) };
    if (found.isDirectory()) {
      yield headers({ ...member, type: TYPES.folder });
    } else if (found.isSymbolicLink()) {
      yield headers({ ...member, type: TYPES.symlink, target: await fs.readlink(raw(source), "buffer") });
    } else if (first !== undefined) {
      yield headers({ ...member, type: TYPES.hardLink, target: raw(first) });
    } else if (found.isFile()) {
      if (found.nlink > 1) firstNames.set(inode, name);
      const size = Number(found.size);
      yield headers({ ...member, type: TYPES.file, size });
      if (size > 0) yield* content(source, size);
    }
  }
  yield new Uint8Array(2 * BLOCK);
}

async function* content(source: string, size: number): AsyncGenerator<Uint8Array> {
  const stream = createReadStream(raw(source), { end: size - 1 });
  yield* stream;
  if (stream.bytesRead !== size) throw new SandboxError(`${some([source])} shrank while it was read; try again`);
  yield new Uint8Array(padding(size));
}

function seconds(nanoseconds: bigint): string {
  const digits = `${nanoseconds < 0 ? -nanoseconds : nanoseconds}`.padStart(10, "0");
  return `${nanoseconds < 0 ? "-" : ""}${digits.slice(0, -9)}.${digits.slice(-9)}`;
}

/** The archive is hostile, so each file is named by a number. None gets a set-id bit or is writable by others. */
export async function stage(archive: AsyncIterable<Uint8Array>, staging: string, keepHardLinks: boolean): Promise<Map<string, Staged>> {
  const staged = new Map<string, Staged>();
  await fs.writeFile(raw(join(staging, ".gitignore")), "*\n");
  const parser = new Parser();
  let count = 0;
  let opened: fs.FileHandle | undefined;

  const begin = async (member: Member) => {
    const path = text(Buffer.from(member.path));
    const file = join(staging, `${count++}`);
    if (member.type === TYPES.symlink) {
      await fs.symlink(Buffer.from(member.target), raw(file));
    } else if (member.type === TYPES.hardLink) {
      const first = staged.get(text(Buffer.from(member.target)));
      if (!first?.file || first.isLink) throw new SandboxError(`${some([path])} in the archive is a hard link to no file before it`);
      await (keepHardLinks ? fs.link : fs.copyFile)(raw(first.file), raw(file));
    } else if (member.type !== TYPES.folder) {
      opened = await fs.open(raw(file), "wx");
      // The rest of the mode comes later, since it may forbid reading.
      await opened.chmod(0o600 | (member.mode & 0o100));
    }
    const isLink = member.type === TYPES.symlink;
    staged.set(path, { file: member.type === TYPES.folder ? undefined : file, isLink, mode: member.mode & 0o755, modified: member.modified });
  };

  try {
    for await (const piece of archive) {
      for (const part of parser.take(piece)) {
        if (part instanceof Uint8Array) {
          await opened?.writeFile(part);
          continue;
        }
        await opened?.close();
        opened = undefined;
        await begin(part);
      }
    }
  } finally {
    await opened?.close();
  }
  parser.finish();
  return staged;
}
