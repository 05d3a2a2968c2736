/** Runs the tools that one run's code calls, each call at most once, and writes their replies. */

import { type Connection, SandboxError, TransientError } from "../connection.js";
import { storedSize } from "../json.js";
import { pause } from "../pause.js";
import type { Call, Reply, RunStatus } from "../types.js";
import { Mailbox, MAX_INLINE_BYTES } from "./mailbox.js";
import { checkNames, type ToolDefinition, ToolError } from "./tool.js";
import { decodeArguments, encodeValue } from "./values.js";

export type ToolErrorHandler = (error: unknown, call: { run: string; id: number; tool: string }) => void;

interface AnswererOptions {
  connection: Connection;
  run: string;
  tools: Map<string, ToolDefinition>;
  upload: (file: Blob, signal: AbortSignal) => Promise<string>;
  onToolError: ToolErrorHandler;
}

/** Limit: The characters of the message that a failed call raises in the code. */
const MAX_MESSAGE = 4096;
/** Limit: The large values of one run that are uploaded at once. */
const MAX_UPLOADS = 4;
/** A write that is refused this many times in a row is given up. An API server that is starting refuses everyone. */
const MAX_REFUSALS = 6;
/** The code waits for each reply, so a write that may be lost is soon repeated. */
const WRITE_MS = 5000;
const HIDDEN = "the tool failed, and only the agent can see why";

export class Answerer {
  readonly #options: AnswererOptions;
  readonly #mailbox = new Mailbox();
  readonly #end = new AbortController();
  /** Each of these settles when the latest upload that was queued behind it has ended. */
  readonly #uploads: Promise<unknown>[] = Array.from({ length: MAX_UPLOADS }, () => Promise.resolve());

  constructor(options: AnswererOptions) {
    this.#options = options;
    this.#writeReplies().catch((error: unknown) => this.#end.abort(error));
  }

  /** It aborts with the cause if the calls cannot be answered. */
  get signal(): AbortSignal {
    return this.#end.signal;
  }

  /** Starts the calls that are new in this status of a run that goes on. */
  observe(status: RunStatus): void {
    for (const call of this.#mailbox.receive(status)) void this.#answer(call);
  }

  close(): void {
    this.#mailbox.close();
    this.#end.abort();
  }

  async #answer(call: Call): Promise<void> {
    try {
      await this.#postValue(call, await this.#callTool(call));
    } catch (error) {
      this.#mailbox.post({ id: call.id, error: error instanceof ToolError ? messageForCode(error) : HIDDEN });
      if (!(error instanceof ToolError) && error !== this.signal.reason) this.#report(error, call);
    }
  }

  /** Gives the tool's value as JSON text. */
  async #callTool(call: Call): Promise<string> {
    const tool = this.#options.tools.get(call.tool);
    if (!tool) throw new ToolError("the run has no such tool");

    const args = decodeArguments(call.argumentsJSON);
    checkNames(call.tool, tool, args);
    const value = tool.execute(args, { signal: this.signal });
    // A plain tool's value is encoded before the next call can change it.
    return encodeValue(isThenable(value) ? await value : value);
  }

  async #postValue(call: Call, text: string): Promise<void> {
    const inline: Reply = { id: call.id, valueJSON: text };
    const fitsAlone = text.length <= MAX_INLINE_BYTES && storedSize(inline) <= MAX_INLINE_BYTES;
    if (fitsAlone && this.#mailbox.hasRoomFor(inline)) return this.#mailbox.post(inline);

    try {
      this.#mailbox.post({ id: call.id, sha256: await this.#upload(text) });
    } catch (error) {
      if (fitsAlone || this.signal.aborted) return this.#mailbox.post(inline);

      this.#report(error, call);
      const cause = "which is too large for a reply without a bucket, and no bucket took it";
      throw new ToolError(`the tool ran, but its value has ${text.length} bytes, ${cause}; ask for less in each call`);
    }
  }

  #upload(text: string): Promise<string> {
    const stored = Promise.resolve(this.#uploads.shift()).then(() => this.#options.upload(new Blob([text]), this.signal));
    this.#uploads.push(stored.catch(() => undefined));
    return stored;
  }

  /** A handler that throws ends the run, as one for its output does. */
  #report(error: unknown, { id, tool }: Call): void {
    try {
      this.#options.onToolError(error, { run: this.#options.run, id, tool });
    } catch (handlerError) {
      this.#end.abort(handlerError);
    }
  }

  /** A failure that may pass is retried for as long as the run is followed. */
  async #writeReplies(): Promise<void> {
    const { connection, run } = this.#options;
    let refusals = 0;
    let failures = 0;

    for (let replies; (replies = await this.#mailbox.nextWrite()); ) {
      const request = { method: "PUT", headers: { "content-type": "application/json" }, body: JSON.stringify({ replies }) };
      try {
        await connection.send(["runs", run, "replies"], { ...request, retryMs: 0, signal: AbortSignal.timeout(WRITE_MS) });
        refusals = 0;
        failures = 0;
      } catch (cause) {
        refusals = isRefusal(cause) ? refusals + 1 : 0;
        if (isRefusal(cause) && refusals === MAX_REFUSALS) {
          throw new SandboxError(`the calls of run ${run} could not be answered: ${cause.message}`, { status: cause.status }, { cause });
        }

        await pause(50 * 2 ** Math.min(failures, 4), this.signal);
        failures += 1;
        this.#mailbox.writeFailed();
      }
    }
  }
}

/** A run that is gone or has finished needs no reply, and its follower is about to say so. */
function isRefusal(error: unknown): error is SandboxError {
  return error instanceof SandboxError && !(error instanceof TransientError) && error.status !== 404 && error.status !== 409;
}

function isThenable(value: unknown): boolean {
  return typeof (value as { then?: unknown } | null | undefined)?.then === "function";
}

/** Admission refuses control characters, noncharacters and lone surrogates in a reply. */
function messageForCode({ message }: ToolError): string {
  const oneLine = message.slice(0, MAX_MESSAGE).replace(/[\t\r\n]+/g, " ");
  return oneLine.replace(/[\p{Cc}\p{Surrogate}\ufffe\uffff]/gu, "\ufffd") || HIDDEN;
}
