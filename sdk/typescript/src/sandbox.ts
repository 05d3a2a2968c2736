import { Connection, idempotencyHeader, SandboxError } from "./connection.js";
import { follow } from "./follow.js";
import { type Labels, labelsQuery } from "./labels.js";
import { addLargeFiles } from "./outputs.js";
import { pause } from "./pause.js";
import { printable } from "./quoting.js";
import { Result } from "./result.js";
import { build, type Program, type RunOptions } from "./spec.js";
import { Answerer, type ToolErrorHandler } from "./tools/answerer.js";
import { checkedTools } from "./tools/tool.js";
import type { Offer, Run, StoredFile, WorkspaceObject } from "./types.js";
import { randomName, Workspace } from "./workspace.js";

export interface SandboxOptions {
  /** The service's URL. It defaults to SANDBOXRUN_URL. */
  url?: string;
  /** An API key, or another token that the service takes. It defaults to SANDBOXRUN_TOKEN. */
  token?: string;
  /** The SandboxPolicy of every run. It defaults to `default`. */
  policy?: string;
  /** Each run and workspace that this sandbox makes gets these. */
  labels?: Labels;
  /** This gets what the user should know of a write, a push or a pull that succeeded. It defaults to `console.warn`. */
  onNote?: (note: string) => void;
  /** This gets each exception of a tool that the code does not see. By default, `onNote` gets its stack. */
  onToolError?: ToolErrorHandler;
}

export interface WorkspaceOptions {
  name?: string;
  /** The workspace is deleted once it has not been used for this long. */
  idleSeconds?: number;
  /** The image of all its runs. The policy must allow it. */
  image?: string;
  /** Each of these starts as a copy of the image's folder, and then lasts as /work does. */
  folders?: string[];
  /** The workspace gets these, and so do the runs and the forks that are made through the object that is returned. */
  labels?: Labels;
}

/** Making a workspace that has an image takes as long as pulling that image. */
const IMAGE_WORKSPACE_MS = 1_200_000;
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
  readonly #labels: Labels;
  readonly #onToolError: ToolErrorHandler;

  constructor(options: SandboxOptions = {}) {
    const env = (globalThis as { process?: { env: Record<string, string | undefined> } }).process?.env;
    const { url = env?.SANDBOXRUN_URL, token = env?.SANDBOXRUN_TOKEN, policy = "default" } = options;
    if (!url || !token) throw new SandboxError("set SANDBOXRUN_URL and SANDBOXRUN_TOKEN, or pass url and token");
    this.#connection = new Connection(url.trim(), token.trim());
    this.#policy = policy;
    this.#labels = { ...options.labels };
    this.onNote = options.onNote ?? ((note) => console.warn(`sandboxrun: ${note}`));
    this.#onToolError = options.onToolError ?? ((error, call) => this.onNote(toolErrorNote(error, call)));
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

  /** Gives a new workspace, or the one of that name if there is one. It waits while an image is pulled, which may take minutes. */
  async createWorkspace({ name = randomName(), idleSeconds, image, folders, labels }: WorkspaceOptions = {}): Promise<Workspace> {
    const allLabels = { ...this.#labels, ...labels };
    const body = JSON.stringify({ policyName: this.#policy, ttlSecondsAfterIdle: idleSeconds, image, folders });
    const request = { method: "POST", query: { name, ...labelsQuery(allLabels) }, headers: idempotencyHeader(), body };

    // While the image is being pulled, the service answers the same request with a workspace that has no snapshot.
    const deadline = Date.now() + IMAGE_WORKSPACE_MS;
    while (Date.now() < deadline) {
      const made = await this.#connection.json<WorkspaceObject>(["workspaces"], request);
      if (made.status.snapshot) return new Workspace(this.#connection, this, made.metadata.name, allLabels, made);
      await pause(250);
    }
    throw new SandboxError(`workspace ${JSON.stringify(name)} is still being made; see that the nodes can pull its image`);
  }

  /** Gives a workspace that exists under this sandbox's policy. It sends no request. */
  workspace(name: string): Workspace {
    return new Workspace(this.#connection, this, name, this.#labels);
  }

  async workspaceNames(): Promise<string[]> {
    const { items } = await this.#connection.json<{ items: WorkspaceObject[] }>(["workspaces"]);
    return items.map(({ metadata }) => metadata.name);
  }

  async #execute(program: Program, options: RunOptions): Promise<Result> {
    const labels = labelsQuery({ ...this.#labels, ...options.labels });
    const spec = await build(program, this.#policy, options, (file) => this.#upload(file, options.signal));
    // The service chooses the runtime for an image.
    if (!spec.runtime && !(await this.#hasImage(options))) spec.runtime = "python";
    options.signal?.throwIfAborted();

    // This request ignores the signal. It cannot be called back, so its run is cancelled once it exists.
    const run = await this.#connection.json<Run>(["runs"], {
      method: "POST",
      query: { wait: "0", ...labels },
      headers: { "content-type": "application/json", "idempotency-window": RETRY_WINDOW_SECONDS, ...idempotencyHeader() },
      body: JSON.stringify(spec),
    });

    try {
      const finished = await this.#follow(run, options);
      return await this.#result(finished);
    } catch (error) {
      // Nobody waits for the run any more, so it must not go on or start later.
      const cancel = { method: "POST", retryMs: CANCEL_RETRY_MS };
      await this.#connection.json(["runs", run.metadata.name, "cancel"], cancel).catch(() => undefined);
      throw error;
    }
  }

  /** No other client can have answered the run's calls, because each submission has a random key. */
  async #follow(run: Run, options: RunOptions): Promise<Run> {
    const tools = checkedTools(options.tools);
    if (!tools.size) return follow(this.#connection, run, options);

    const answerer = new Answerer({
      connection: this.#connection,
      run: run.metadata.name,
      tools,
      upload: (file, signal) => this.#upload(file, signal),
      onToolError: this.#onToolError,
    });
    const signal = options.signal ? AbortSignal.any([options.signal, answerer.signal]) : answerer.signal;
    try {
      return await follow(this.#connection, run, { ...options, signal, onState: (status) => answerer.observe(status) });
    } finally {
      answerer.close();
    }
  }

  async #hasImage({ image, workspace }: RunOptions): Promise<boolean> {
    if (image !== undefined) return true;
    return workspace !== undefined && (await this.workspace(workspace.name).image()) !== undefined;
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

/** An exception's message often quotes the arguments, which could drive a terminal. */
function toolErrorNote(...[error, { run, id, tool }]: Parameters<ToolErrorHandler>): string {
  return printable(`call ${id} of run ${run} to the tool ${tool} failed: ${error instanceof Error ? error.stack : String(error)}`);
}
