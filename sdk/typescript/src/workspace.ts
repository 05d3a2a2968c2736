/** Files and variables that last, while each run still gets a pod of its own. */

import { checkedBody, END_MARK } from "./body.js";
import { type Connection, idempotencyHeader, parseAnswer, retried, SandboxError } from "./connection.js";
import { type Labels, labelsQuery } from "./labels.js";
import { pause } from "./pause.js";
import { some } from "./quoting.js";
import type { Result } from "./result.js";
import type { RunOptions } from "./spec.js";
import type { Changes, Found, Listing, WorkspaceObject, WorkspaceStatus, Written } from "./types.js";

type Params = Record<string, string | number | boolean | undefined>;

export type FolderOptions = {
  /** An earlier snapshot that is still kept. It defaults to the current one. */
  snapshot?: string;
  /** Only what differs from this snapshot is given. With `empty`, everything is. */
  since?: string;
  /** Whether new files that git ignores are left out. */
  gitignore?: boolean;
  /** This adds what a tool would run unasked, and links that lead out of the folder. Git's own files never come. */
  trust?: boolean;
};

/** A write that has neither a snapshot nor a message still waits. */
type Outcome = { staged: string; snapshot?: string; message?: string; note?: string };

/** A workspace uses this much of the `Sandbox` that it came from. */
export interface WorkspaceSandbox {
  readonly onNote: (note: string) => void;
  run(code: string | Uint8Array, options: RunOptions): Promise<Result>;
}

/** A write waits for at most this long behind the workspace's earlier runs. */
const WRITE_MS = 900_000;

/**
 * A path is absolute, or relative to /work or to the image's WORKDIR if the workspace keeps that. Reading and writing files starts no
 * pod. A method that writes waits for the workspace's earlier runs, and gives the new snapshot.
 */
export class Workspace {
  readonly name: string;
  readonly sandbox: WorkspaceSandbox;
  readonly #connection: Connection;
  readonly #labels: Labels;
  /** This is the workspace as it was first seen with a snapshot. Its image cannot have changed since. */
  #opened: WorkspaceObject | undefined;

  constructor(connection: Connection, sandbox: WorkspaceSandbox, name: string, labels: Labels, opened?: WorkspaceObject) {
    this.#connection = connection;
    this.sandbox = sandbox;
    this.name = name;
    this.#labels = labels;
    this.#opened = opened;
  }

  async status(): Promise<WorkspaceStatus> {
    return (await this.#object()).status;
  }

  /** Gives the image of this workspace's runs. It is undefined if the workspace has none, or does not exist. */
  async image(): Promise<string | undefined> {
    try {
      const workspace = this.#opened ?? (await this.#object());
      if (workspace.status.snapshot) this.#opened = workspace;
      return workspace.spec.image ?? workspace.status.image?.reference;
    } catch (error) {
      if (isGone(error)) return undefined;
      throw error;
    }
  }

  /** Runs code here as `Sandbox.run` does. With `readOnly`, the run's changes are dropped and it waits for no other. */
  async run(code: string | Uint8Array, { readOnly = false, ...options }: RunOptions & { readOnly?: boolean } = {}): Promise<Result> {
    if (!options.runtime) options.image ??= await this.image();
    if (!options.image) options.runtime ??= "python";

    const labels = { ...this.#labels, ...options.labels };
    return this.sandbox.run(code, { ...options, labels, workspace: { name: this.name, readOnly } });
  }

  /** Runs Python as the next cell of a notebook, which finds the last one's variables. */
  cell(code: string, options: RunOptions = {}): Promise<Result> {
    return this.run(code, { ...options, notebook: true });
  }

  /** Use the answer's `text()`, `bytes()` or `body`. Each ends in an error if the answer breaks off. */
  read(path: string, options: { snapshot?: string } = {}): Promise<Response> {
    return this.#query("file", { path, ...options });
  }

  async list(path = ".", options: { recursive?: boolean; snapshot?: string } = {}): Promise<Listing> {
    return this.#queryJson("entries", { path, ...options });
  }

  /** Gives the first 200 lines that match a regular expression. `truncated` and `notes` say what was not searched. */
  async search(pattern: string, options: { path?: string; glob?: string; gitignore?: boolean } = {}): Promise<Found> {
    return this.#queryJson("search", { pattern, ...options });
  }

  /**
   * Gives a patch for `git apply`, by default of all that has changed since it was pushed. Its paths start at the top of the
   * repository that the folder was pushed from, or with `relative` at the folder.
   */
  diff(options: { from?: string; to?: string; path?: string; trust?: boolean; relative?: boolean } = {}): Promise<Response> {
    return this.#query("diff", options);
  }

  /** Gives the paths in a folder that differ from the baseline, but for those that git ignores. They are percent-encoded. */
  async changes(path = ".", options: FolderOptions & { optional?: boolean } = {}): Promise<Changes> {
    return this.#queryJson("changes", { path, ...options });
  }

  /**
   * Gives a folder's content as a tar archive, which is as untrusted as the code. To unpack it, use `pullFolder` of
   * `sandboxrun/node`. With `all`, nothing is held back, not even `.git`, which is for a push to another workspace.
   */
  async pull(path = ".", options: FolderOptions & { all?: boolean } = {}): Promise<Response> {
    if (options.all || options.since) return this.#query("archive", { path, ...options });
    const { snapshot, heldBack } = await this.changes(path, { snapshot: options.snapshot, trust: options.trust, since: "empty", gitignore: false });
    const paths = some(heldBack.map((each) => each.path));
    if (paths) this.sandbox.onNote(`the archive lacks ${paths}, which a tool could run; for another workspace, pass all: true`);
    return this.#query("archive", { path, ...options, snapshot });
  }

  write(path: string, content: string | Uint8Array | Blob, options: { mode?: number; ifVersion?: string } = {}): Promise<string> {
    return this.#change("PUT", "file", { path, ...options }, new Blob([content as BlobPart]));
  }

  makeFolder(path: string): Promise<string> {
    return this.#change("PUT", "folder", { path });
  }

  /** Removes a file, or a folder with all that is in it. */
  remove(path: string): Promise<string> {
    return this.#change("DELETE", "file", { path });
  }

  /** Unpacks a tar archive that is not compressed, with all that it holds. For a folder, use `pushFolder` of `sandboxrun/node`. */
  push(archive: Blob, options: { path?: string; replace?: boolean; merge?: boolean; force?: boolean } = {}): Promise<string> {
    return this.#change("PUT", "archive", options, archive);
  }

  /**
   * Puts the files and variables back as in `snapshot`, such as a run's `status.workspace.before`. Without it, each call
   * undoes one more run or write. With `ifSnapshot`, it is refused unless that is still the current snapshot.
   */
  restore(options: { snapshot?: string; ifSnapshot?: string } = {}): Promise<string> {
    return this.#change("PUT", "restore", options);
  }

  /**
   * Gives a workspace that starts as this one is now, or as it was: give a run's `status.workspace.before` to undo it.
   * If `name` is taken, it is refused, unless that workspace started from the same snapshot and has not changed.
   * `labels` are added to those that this object gives its runs.
   */
  async fork({ name = randomName(), snapshot, labels }: { name?: string; snapshot?: string; labels?: Labels } = {}): Promise<Workspace> {
    const allLabels = { ...this.#labels, ...labels };
    // Every attempt must ask for the same snapshot, even if this workspace changes meanwhile.
    snapshot ??= (await this.status())?.snapshot;
    const request = { method: "POST", query: queryOf({ name, snapshot, ...labelsQuery(allLabels) }), headers: idempotencyHeader() };
    const made = await this.#connection.json<WorkspaceObject>(["workspaces", this.name, "fork"], request);
    return new Workspace(this.#connection, this.sandbox, made.metadata.name, allLabels, made);
  }

  async delete(): Promise<void> {
    const path = ["workspaces", this.name];
    const { uid } = (await this.#object()).metadata;

    try {
      // After an attempt whose answer was lost, the workspace may be gone, or another may have its name.
      await retried(async () => {
        const current = await this.#connection.json<WorkspaceObject>(path, { retryMs: 0 });
        if (current.metadata.uid === uid) await this.#connection.send(path, { method: "DELETE", retryMs: 0 });
      });
    } catch (error) {
      if (!isGone(error)) throw error;
    }
  }

  #object(): Promise<WorkspaceObject> {
    return this.#connection.json(["workspaces", this.name]);
  }

  async #query(route: string, params: Params): Promise<Response> {
    const answer = await this.#connection.send(["workspaces", this.name, route], { query: queryOf(params), headers: { [END_MARK]: "wanted" } });
    return new Response(checkedBody(answer), answer);
  }

  async #queryJson<T>(route: string, params: Params): Promise<T> {
    const answer = await this.#query(route, params);
    return parseAnswer<T>(await answer.text());
  }

  async #change(method: string, route: string, params: Params, body = new Blob()): Promise<string> {
    const request = { method, query: queryOf(params), headers: idempotencyHeader(), body };
    let outcome: Outcome = await this.#connection.json<Written>(["workspaces", this.name, route], request);

    const deadline = Date.now() + WRITE_MS;
    while (Date.now() < deadline) {
      if (outcome.note) this.sandbox.onNote(outcome.note);
      if (outcome.snapshot) return outcome.snapshot;
      if (outcome.message) throw new SandboxError(outcome.message);
      await pause(250);
      outcome = outcomeOf(await this.#object(), outcome.staged);
    }
    throw new SandboxError("the write still waits for earlier runs in the workspace, and will be applied after them");
  }
}

function isGone(error: unknown): boolean {
  return error instanceof SandboxError && error.status === 404 && error.field === "workspace";
}

function outcomeOf({ spec, status }: WorkspaceObject, staged: string): Outcome {
  const known: Outcome[] = [...(status.writes ?? []), ...(spec.writes ?? [])];
  const forgotten = { staged, message: "the workspace no longer knows what became of the write; look at the file" };
  return known.find((write) => write.staged === staged) ?? forgotten;
}

/** The client chooses the name, so that a request that is repeated makes no second workspace. */
export function randomName(): string {
  return `sdk-${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;
}

function queryOf(params: Params): Record<string, string> {
  const query: Record<string, string> = {};
  for (const [name, value] of Object.entries(params)) {
    if (value !== undefined) query[name] = `${value}`;
  }
  return query;
}
