/**
 * The headers of tar archives, in the one form that the service writes: ustar with pax records. A library would be this
 * package's only dependency, and those for Node keep names as strings, which loses the ones that are not UTF-8.
 */

import { SandboxError } from "../connection.js";

export const BLOCK = 512;
export const TYPES = { file: "0", hardLink: "1", symlink: "2", folder: "5", records: "x" } as const;
/** Limit: The bytes of one member's pax records, which are held in memory. */
const MAX_RECORDS = 256 << 10;

export interface Member {
  type: string;
  path: Uint8Array;
  /** Only a link has a target. */
  target: Uint8Array;
  mode: number;
  size: number;
  /** The time is in seconds, as an exact decimal. */
  modified: string;
}

/** These are the offsets at which each field of a header starts and ends. */
const FIELDS = {
  path: [0, 100],
  mode: [100, 108],
  size: [124, 136],
  modified: [136, 148],
  checksum: [148, 156],
  type: [156, 157],
  target: [157, 257],
  magic: [257, 265],
} as const;
type Field = keyof typeof FIELDS;

export function padding(size: number): number {
  return (BLOCK - (size % BLOCK)) % BLOCK;
}

/** Builds all that comes before a member's content. */
export function headers({ type, path, target, mode, size, modified }: Member): Uint8Array {
  if (size >= 8 ** 12) throw new SandboxError("a file of 64 GiB or more cannot be pushed; leave it out");
  const records = record("path", binary(path)) + record("mtime", modified) + (target.length > 0 ? record("linkpath", binary(target)) : "");
  const all = header(TYPES.records, 0, records.length) + records + "\0".repeat(padding(records.length)) + header(type, mode, size);
  return bytes(all);
}

function record(key: string, value: string): string {
  const rest = ` ${key}=${value}\n`;
  // The length counts its own digits.
  return `${rest.length + `${rest.length + `${rest.length}`.length}`.length}${rest}`;
}

function header(type: string, mode: number, size: number): string {
  const block = new Uint8Array(BLOCK);
  const put = (field: Field, value: string) => block.set(bytes(value), FIELDS[field][0]);
  put("path", "pax");
  put("mode", mode.toString(8));
  put("size", size.toString(8));
  put("modified", "0");
  put("checksum", " ".repeat(8));
  put("type", type);
  put("magic", "ustar\x0000");
  put("checksum", `${block.reduce((sum, byte) => sum + byte).toString(8).padStart(6, "0")}\0`);
  return binary(block);
}

/** Takes an archive in pieces of any size. */
export class Parser {
  /** These bytes belong to the header or the records that are being read. */
  #held = "";
  #records = new Map<string, string>();
  #recordsSize: number | undefined;
  #contentLeft = 0;
  #paddingLeft = 0;
  #hasEnded = false;

  /** Gives each member, and after it the pieces of its content. */
  *take(piece: Uint8Array): Generator<Member | Uint8Array> {
    for (let at = 0; at < piece.length && !this.#hasEnded; ) {
      const wanted = this.#contentLeft || this.#paddingLeft || (this.#recordsSize ?? BLOCK) - this.#held.length;
      const part = piece.subarray(at, at + wanted);
      at += part.length;
      if (this.#contentLeft > 0) {
        this.#contentLeft -= part.length;
        yield part;
      } else if (this.#paddingLeft > 0) {
        this.#paddingLeft -= part.length;
      } else {
        this.#held += binary(part);
        const member = part.length === wanted ? this.#parseHeld() : undefined;
        if (member) yield member;
      }
    }
  }

  /** An archive that was cut between two members lacks only the mark of its end. */
  finish(): void {
    if (!this.#hasEnded) throw new SandboxError("the archive broke off; try again");
  }

  #parseHeld(): Member | undefined {
    const held = this.#held;
    this.#held = "";
    if (this.#recordsSize === undefined) return this.#parseHeader(held);

    for (let at = 0; at < held.length; ) {
      const [start = "", length = "", key = ""] = /^(\d+) ([^=]+)=/.exec(held.slice(at, at + 100)) ?? [];
      if (!start || Number(length) <= start.length) throw damaged();
      this.#records.set(key, held.slice(at + start.length, at + Number(length) - 1));
      at += Number(length);
    }
    this.#paddingLeft = padding(held.length);
    this.#recordsSize = undefined;
    return undefined;
  }

  #parseHeader(block: string): Member | undefined {
    this.#hasEnded = /^\0*$/.test(block);
    if (this.#hasEnded) return undefined;
    const field = (name: Field) => block.slice(...FIELDS[name]).split("\0")[0] ?? "";
    // A size of 8 GiB or more is binary, which its first byte says.
    const [first, ...rest] = bytes(block.slice(...FIELDS.size));
    const size = first === 0x80 ? rest.reduce((sum, byte) => sum * 256 + byte) : parseInt(field("size"), 8);
    const type = field("type");
    if (!(size >= 0) || (type === TYPES.records && size > MAX_RECORDS)) throw damaged();
    if (type === TYPES.records) {
      this.#recordsSize = size;
      return undefined;
    }

    const records = this.#records;
    this.#records = new Map();
    this.#contentLeft = size;
    this.#paddingLeft = padding(size);
    return {
      type,
      path: bytes(records.get("path") ?? field("path")),
      target: bytes(records.get("linkpath") ?? field("target")),
      mode: parseInt(field("mode"), 8),
      size,
      modified: records.get("mtime") ?? `${parseInt(field("modified"), 8)}`,
    };
  }
}

function damaged(): SandboxError {
  return new SandboxError("the archive is damaged or is not the service's; check its URL");
}

/** Gives one character for each byte. */
function binary(content: Uint8Array): string {
  return Array.from(content, (byte) => String.fromCharCode(byte)).join("");
}

function bytes(content: string): Uint8Array {
  return Uint8Array.from(content, (character) => character.charCodeAt(0));
}
