/** Files and variables that last, while each run still gets a pod of its own. */

import { type Connection, pause, SandboxError } from "./connection.js";
import type { Result } from "./result.js";
import type { Sandbox } from "./sandbox.js";
import type { RunOptions } from "./spec.js";
import type { Found, Listing, WorkspaceObject, WorkspaceStatus, Written } from "./types.js";

type Params = Record<string, string | number | boolean | undefined>;

const WRITE_MS = 900_000;

/**
 * A path is relative to /work, or absolute and under /work, /tmp or /home/sandbox. Reading and writing files starts no
 * pod. A method that writes waits for the workspace's earlier runs, and gives the new snapshot.
 */
export class Workspace {
  readonly name: string;
  readonly #connection: Connection;
  readonly #sandbox: Sandbox;

  constructor(connection: Connection, sandbox: Sandbox, name: string) {
    [this.#connection, this.#sandbox, this.name] = [connection, sandbox, name];
  }

  async status(): Promise<WorkspaceStatus> {
    return (await this.#object()).status;
  }

  /** Like `Sandbox.run`. With `readOnly`, the run's changes are dropped and it waits for no other. */
  run(code: string | Uint8Array, { readOnly = false, ...options }: RunOptions & { readOnly?: boolean } = {}): Promise<Result> {
    return this.#sandbox.run(code, { ...options, workspace: { name: this.name, readOnly } });
  }

  /** Runs Python as the next cell of a notebook, which finds the last one's variables. */
  cell(code: string, options: RunOptions = {}): Promise<Result> {
    return this.run(code, { ...options, notebook: true });
  }

  /** Use the answer's `text()`, `bytes()` or `body`. */
  read(path: string, options: { snapshot?: string } = {}): Promise<Response> {
    return this.#query("file", { path, ...options });
  }

  async list(path = ".", options: { recursive?: boolean; snapshot?: string } = {}): Promise<Listing> {
    return (await this.#query("entries", { path, ...options })).json() as Promise<Listing>;
  }

  /** Finds a regular expression in the files that git would not ignore. */
  async search(pattern: string, options: { path?: string; glob?: string } = {}): Promise<Found> {
    return (await this.#query("search", { pattern, ...options })).json() as Promise<Found>;
  }

  /** A patch for `git apply`, by default of all that has changed since the last push. */
  diff(options: { from?: string; to?: string; path?: string } = {}): Promise<Response> {
    return this.#query("diff", options);
  }

  /** A folder's content as a tar archive, which is as untrusted as the code. */
  pull(path = ".", options: { snapshot?: string } = {}): Promise<Response> {
    return this.#query("archive", { path, ...options });
  }

  write(path: string, content: string | Uint8Array | Blob, options: { mode?: number; ifVersion?: string } = {}): Promise<string> {
    return this.#change("PUT", "file", { path, ...options }, new Blob([content as BlobPart]));
  }

  makeFolder(path: string): Promise<string> {
    return this.#change("PUT", "folder", { path });
  }

  /** With all that is in it. */
  remove(path: string): Promise<string> {
    return this.#change("DELETE", "file", { path });
  }

  /** Unpacks a tar archive that is not compressed. */
  push(archive: Blob, options: { path?: string; replace?: boolean } = {}): Promise<string> {
    return this.#change("PUT", "archive", options, archive);
  }

  /** A workspace that starts as this one is now, or as it was: give a run's `status.workspace.before` to undo it. */
  async fork({ name = randomName(), snapshot }: { name?: string; snapshot?: string } = {}): Promise<Workspace> {
    const request = { method: "POST", query: given({ name, snapshot }) };
    const made = await this.#connection.json<WorkspaceObject>(["workspaces", this.name, "fork"], request);
    return new Workspace(this.#connection, this.#sandbox, made.metadata.name);
  }

  async delete(): Promise<void> {
    await this.#connection.send(["workspaces", this.name], { method: "DELETE" });
  }

  #object(): Promise<WorkspaceObject> {
    return this.#connection.json(["workspaces", this.name]);
  }

  #query(route: string, params: Params): Promise<Response> {
    return this.#connection.send(["workspaces", this.name, route], { query: given(params) });
  }

  async #change(method: string, route: string, params: Params, body = new Blob()): Promise<string> {
    const written = await this.#connection.json<Written>(["workspaces", this.name, route], { method, query: given(params), body });
    let outcome: { snapshot?: string; message?: string } | undefined = written;
    for (const deadline = Date.now() + WRITE_MS; Date.now() < deadline; await pause(250)) {
      if (outcome?.snapshot) return outcome.snapshot;
      if (outcome?.message) throw new SandboxError(outcome.message);
      outcome = (await this.status()).writes?.find(({ staged }) => staged === written.staged);
    }
    throw new SandboxError("the write still waits for earlier runs in the workspace, and will be applied after them");
  }
}

/** Chosen here, so that a request that is repeated makes no second workspace. */
export function randomName(): string {
  return `sdk-${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;
}

function given(params: Params): Record<string, string> {
  return Object.fromEntries(Object.entries(params).flatMap(([name, value]) => (value === undefined ? [] : [[name, `${value}`]])));
}
