import { Connection, idempotencyHeader, SandboxError } from "./connection.js";
import { follow } from "./follow.js";
import { addLargeFiles } from "./outputs.js";
import { Result } from "./result.js";
import { build, type Program, type RunOptions } from "./spec.js";
import type { Offer, Run, StoredFile, WorkspaceObject } from "./types.js";
import { randomName, Workspace } from "./workspace.js";

export interface SandboxOptions {
  /** The service's URL. It defaults to SANDBOXRUN_URL. */
  url?: string;
  /** An API key, or another token that the service takes. It defaults to SANDBOXRUN_TOKEN. */
  token?: string;
  /** The SandboxPolicy of every run. It defaults to `default`. */
  policy?: string;
  /** This gets what the user should know of a write, a push or a pull that succeeded. It defaults to `console.warn`. */
  onNote?: (note: string) => void;
}

/** A caller who cancels a run is usually about to exit, and should not be held up for long. */
const CANCEL_RETRY_MS = 15_000;
/** A submission is never repeated later than this, so the service need not keep its idempotency key for a day. */
const RETRY_WINDOW_SECONDS = "900";

/** Runs code under one policy. Each run gets a pod that nothing used before. */
export class Sandbox {
  /** This is the option of the same name. */
  readonly onNote: (note: string) => void;
  readonly #connection: Connection;
  readonly #policy: string;

  constructor(options: SandboxOptions = {}) {
    const env = (globalThis as { process?: { env: Record<string, string | undefined> } }).process?.env;
    const { url = env?.SANDBOXRUN_URL, token = env?.SANDBOXRUN_TOKEN, policy = "default" } = options;
    if (!url || !token) throw new SandboxError("set SANDBOXRUN_URL and SANDBOXRUN_TOKEN, or pass url and token");
    this.#connection = new Connection(url.trim(), token.trim());
    this.#policy = policy;
    this.onNote = options.onNote ?? ((note) => console.warn(`sandboxrun: ${note}`));
  }

  /** Runs a script once, and waits for its end. */
  run(code: string | Uint8Array, options: RunOptions = {}): Promise<Result> {
    return this.#execute({ code }, options);
  }

  /** Runs a program of the runtime's image, with no shell. */
  command(command: string[], options: RunOptions = {}): Promise<Result> {
    return this.#execute({ command }, options);
  }

  /** Gives the policy's runtimes, packages, limits and allowed hosts. */
  runtimes(): Promise<Offer> {
    return this.#connection.json(["runtimes"], { query: { policy: this.#policy } });
  }

  /** Gives an empty workspace, or the one of that name if there is one. */
  async createWorkspace({ name = randomName(), idleSeconds }: { name?: string; idleSeconds?: number } = {}): Promise<Workspace> {
    const body = JSON.stringify({ policyName: this.#policy, ttlSecondsAfterIdle: idleSeconds });
    const request = { method: "POST", query: { name }, headers: idempotencyHeader(), body };
    const made = await this.#connection.json<WorkspaceObject>(["workspaces"], request);
    return this.workspace(made.metadata.name);
  }

  /** Gives a workspace that exists under this sandbox's policy. It sends no request. */
  workspace(name: string): Workspace {
    return new Workspace(this.#connection, this, name);
  }

  async workspaceNames(): Promise<string[]> {
    const { items } = await this.#connection.json<{ items: WorkspaceObject[] }>(["workspaces"]);
    return items.map(({ metadata }) => metadata.name);
  }

  async #execute(program: Program, options: RunOptions): Promise<Result> {
    const spec = await build(program, this.#policy, options, (file) => this.#upload(file, options.signal));
    options.signal?.throwIfAborted();

    // This request ignores the signal. It cannot be called back, so its run is cancelled once it exists.
    const run = await this.#connection.json<Run>(["runs"], {
      method: "POST",
      query: { wait: "0" },
      headers: { "content-type": "application/json", "idempotency-window": RETRY_WINDOW_SECONDS, ...idempotencyHeader() },
      body: JSON.stringify(spec),
    });

    try {
      const finished = await follow(this.#connection, run, options);
      return await this.#result(finished);
    } catch (error) {
      // Nobody waits for the run any more, so it must not go on or start later.
      const cancel = { method: "POST", retryMs: CANCEL_RETRY_MS };
      await this.#connection.json(["runs", run.metadata.name, "cancel"], cancel).catch(() => undefined);
      throw error;
    }
  }

  async #result(run: Run): Promise<Result> {
    const result = new Result(this.#connection, run);
    if (!run.spec.workspace) return result;

    try {
      await addLargeFiles(result.files, run, this.workspace(run.spec.workspace.name));
    } catch (error) {
      this.onNote(`the result lacks any large files that the run wrote (${error})`);
    }
    return result;
  }

  async #upload(body: Blob, signal: AbortSignal | undefined): Promise<string> {
    const policy = this.#policy;
    // An error that comes while the body is being sent can be lost with the connection, so this asks first.
    await this.#connection.send(["files"], { method: "PUT", query: { policy, check: `${body.size}` }, signal });

    const stored = await this.#connection.json<StoredFile>(["files"], { method: "PUT", query: { policy }, body, signal });
    return stored.sha256;
  }
}
