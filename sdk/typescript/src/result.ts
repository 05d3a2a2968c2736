/** A finished run. All that the code wrote is untrusted data. */

import { checkedBody } from "./body.js";
import { type Connection, SandboxError } from "./connection.js";
import type { FileEntry, Run, RunStatus } from "./types.js";

type Download = (signal?: AbortSignal) => Promise<ReadableStream<Uint8Array>>;

/** A returned file. Given to a later run among its `files`, it is passed on without a download. */
export class OutputFile {
  readonly run: string;
  /** The code chose it, so never use it as a path on your machine. */
  readonly path: string;
  readonly size: number;
  readonly sha256: string | undefined;
  readonly mediaType: string | undefined;
  /** Why it was not returned. */
  readonly skipped: string | undefined;
  /** If this file is a smaller copy of a picture that was skipped as too large, this is that picture's path. */
  readonly previewOf: string | undefined;
  readonly #entry: FileEntry;
  readonly #download: Download;

  constructor(run: string, entry: FileEntry, download: Download) {
    this.run = run;
    this.path = entry.path;
    this.size = entry.size;
    this.sha256 = entry.sha256;
    this.mediaType = entry.mediaType;
    this.skipped = entry.skipped;
    this.previewOf = entry.previewOf;
    this.#entry = entry;
    this.#download = download;
  }

  /** Use this for a large file. The stream ends in an error if the content is not the one that the run made. */
  async stream(signal?: AbortSignal): Promise<ReadableStream<Uint8Array>> {
    if (this.skipped) throw new SandboxError(`${JSON.stringify(this.path)} was not returned: ${this.skipped}`);

    const { text, base64 } = this.#entry;
    if (text !== undefined || base64 !== undefined) return new Blob([exactBytes(text, base64)]).stream();
    return this.#download(signal);
  }

  async bytes(signal?: AbortSignal): Promise<Uint8Array> {
    return new Uint8Array(await new Response(await this.stream(signal)).arrayBuffer());
  }

  async text(signal?: AbortSignal): Promise<string> {
    return new Response(await this.stream(signal)).text();
  }
}

/** The first rows of a DataFrame. */
export interface Table {
  columns: unknown[];
  index: unknown[];
  rows: unknown[];
  totalRows: number;
}

/** One object that a cell showed. `html` may hold scripts, so never put it in a page unsanitised. */
export interface Display {
  text: string;
  html?: string;
  markdown?: string;
  latex?: string;
  /** This is the object's picture, or a plotly figure's page. */
  file: OutputFile | undefined;
  plotly: unknown;
  table: Table | undefined;
}

export class Result {
  readonly name: string;
  /** Whether the code exited with 0, and the platform lost none of its outputs. */
  readonly ok: boolean;
  /** This is Completed, or a code that says why the run did not complete. */
  readonly reason: string;
  /** The cause and the remedy, in the platform's words. */
  readonly message: string;
  readonly exitCode: number | undefined;
  /** This is safe to print, and `stdoutBytes` is exact. */
  readonly stdout: string;
  readonly stderr: string;
  readonly truncated: string[];
  readonly error: RunStatus["error"];
  readonly hints: string[];
  /** The value in result.json, if the run had a schema. An integer above 2^53 is a bigint. */
  readonly result: unknown;
  /** The keys are paths. It is a Map and not an object, because the code chooses them. */
  readonly files: Map<string, OutputFile>;
  /** What a cell showed, in order: each display(), and its last expression's value. */
  readonly displays: Display[];
  /** Why the run's changes to its workspace were lost, if they were. */
  readonly notSaved: string | undefined;
  readonly status: RunStatus;

  constructor(connection: Connection, { metadata: { name }, status = {} }: Run) {
    const isLost = status.conditions?.some(({ type, status }) => type === "FilesTransferred" && status === "False");
    this.name = name;
    this.ok = status.reason === "Completed" && !isLost;
    this.reason = status.reason ?? "";
    this.message = status.message ?? "";
    this.exitCode = status.exitCode;
    this.stdout = status.stdout ?? "";
    this.stderr = status.stderr ?? "";
    this.truncated = status.truncated ?? [];
    this.error = status.error;
    this.hints = status.hints ?? [];
    this.result = status.result;
    this.files = new Map(status.files?.map((entry) => [entry.path, outputFileOf(connection, name, entry)]));
    this.displays = (status.displays ?? []).map(({ file = "", plotly, table, ...forms }) => {
      return { ...forms, file: this.files.get(file), plotly: parseUntrusted(plotly), table: tableOf(parseUntrusted(table)) };
    });
    this.notSaved = status.conditions?.find(({ reason }) => reason === "WorkspaceNotSaved")?.message;
    this.status = status;
  }

  get stdoutBytes(): Uint8Array {
    return exactBytes(this.stdout, this.status.stdoutBase64);
  }

  get stderrBytes(): Uint8Array {
    return exactBytes(this.stderr, this.status.stderrBase64);
  }
}

function outputFileOf(connection: Connection, run: string, entry: FileEntry): OutputFile {
  return new OutputFile(run, entry, async (signal) => {
    // Each segment is encoded alone, because Envoy redirects a path that has an encoded slash.
    const answer = await connection.send(["runs", run, "files", ...entry.path.split("/")], { signal });
    return checkedBody(answer, { size: entry.size, signal });
  });
}

/** A status has base64 only if the text is not exactly what the code wrote. */
function exactBytes(text: string | undefined, base64: string | undefined): Uint8Array<ArrayBuffer> {
  if (base64 === undefined) return new TextEncoder().encode(text);
  return Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0));
}

/** The code wrote this JSON, so it may be malformed. */
function parseUntrusted(text = ""): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function tableOf(value: unknown): Table | undefined {
  const { columns, index, data: rows, totalRows } = (value ?? {}) as Record<string, unknown>;
  const isTable = Array.isArray(columns) && Array.isArray(index) && Array.isArray(rows) && typeof totalRows === "number";
  return isTable ? { columns, index, rows, totalRows } : undefined;
}
