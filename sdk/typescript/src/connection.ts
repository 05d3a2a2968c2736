/** Requests to the service. Each is safe to repeat, and is repeated while the service is busy or away. */

import { pause } from "./pause.js";
import type { Problem } from "./types.js";

/** A request is repeated for this long while its failure is transient. */
const RETRY_MS = 120_000;
const GATEWAY_LIMIT =
  "a gateway in front of the service refused the request as too large (413); ask its owner to lift the limit on request bodies";

/** A run could not be submitted, followed or fetched. Code that fails gives a `Result` instead. */
export class SandboxError extends Error {
  override name = "SandboxError";
  /** The HTTP status, if the service answered. */
  readonly status: number | undefined;
  /** The field that is at fault, if one is. */
  readonly field: string | undefined;
  /** What is wrong with a path, such as ENOENT, if that is the cause. */
  readonly code: Problem["code"];
  /** What became of a write, if that is the cause. */
  readonly write: Problem["write"];

  constructor(message: string, problem?: Partial<Problem>, options?: ErrorOptions) {
    super(message, options);
    this.status = problem?.status;
    this.field = problem?.field;
    this.code = problem?.code;
    this.write = problem?.write;
  }
}

/** The same request may succeed later. */
export class TransientError extends SandboxError {}

export interface RequestOptions {
  method?: string;
  query?: Record<string, string>;
  headers?: Record<string, string>;
  body?: string | Blob;
  signal?: AbortSignal | undefined;
  retryMs?: number;
}

export class Connection {
  readonly #url: string;
  readonly #token: string;
  /** Until the service has answered once, a failure to reach it is more likely a wrong URL than an outage. */
  #hasAnswered = false;

  constructor(url: string, token: string) {
    if (!/^https?:\/\/./.test(url)) throw new SandboxError("the service's URL must begin with https:// or http://");
    if (!/^[!-~]+$/.test(token)) throw new SandboxError("the token is not one; give the key alone");
    this.#url = url.replace(/\/+$/, "");
    this.#token = token;
  }

  /** The answer's body is not read, so a failure in it is left to the caller. */
  send(path: string[], request: RequestOptions = {}): Promise<Response> {
    return retried(() => this.#attempt(path, request), request);
  }

  /** An answer that breaks off is asked for again, since the request may have had its effect. */
  json<T>(path: string[], request: RequestOptions = {}): Promise<T> {
    return retried(async () => {
      const answer = await this.#attempt(path, request);
      const text = await answer.text().catch((cause: unknown) => {
        request.signal?.throwIfAborted();
        throw new TransientError("the answer broke off; try again", undefined, { cause });
      });
      return parseAnswer<T>(text);
    }, request);
  }

  async #attempt(path: string[], { method, query, headers, body, signal }: RequestOptions): Promise<Response> {
    const url = `${this.#url}/v1/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(query)}`;
    const authorized = { ...headers, authorization: `Bearer ${this.#token}` };

    let answer: Response;
    try {
      answer = await fetch(url, { method, headers: authorized, body, signal, redirect: "manual" });
    } catch (cause) {
      if (!this.#hasAnswered && !signal?.aborted) await this.#probe();
      signal?.throwIfAborted();
      const Failure = this.#hasAnswered ? TransientError : SandboxError;
      throw new Failure("the service cannot be reached; check its URL and the network", undefined, { cause });
    }

    this.#hasAnswered = true;
    if (!answer.ok) throw await failureOf(answer);
    return answer;
  }

  /** Tells a wrong URL from a first request whose answer was lost, and which may have had its effect. */
  async #probe(): Promise<void> {
    const options = { method: "HEAD", redirect: "manual" as const, signal: AbortSignal.timeout(10_000) };
    const answer = await fetch(`${this.#url}/healthz`, options).catch(() => undefined);
    if (answer) this.#hasAnswered = true;
  }
}

async function failureOf(answer: Response): Promise<SandboxError> {
  const { status } = answer;
  const problem = (await answer.json().catch(() => undefined)) as Problem | undefined;

  // The service marks a transient failure with Retry-After. A gateway sends no problem document, so its status decides.
  const isGatewayBusy = !problem?.detail && (status >= 500 || status === 429);
  const Failure = answer.headers.has("retry-after") || isGatewayBusy ? TransientError : SandboxError;

  const gatewayMessage = status === 413 ? GATEWAY_LIMIT : `the answer was ${status}, and not the service's; check its URL`;
  return new Failure(problem?.detail ?? gatewayMessage, { ...problem, status });
}

/** The time is counted from the first failure, so that a long upload is repeated too. */
export async function retried<T>(attempt: () => Promise<T>, { retryMs = RETRY_MS, signal }: RequestOptions = {}): Promise<T> {
  let deadline: number | undefined;
  let pauseMs = 100;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      deadline ??= Date.now() + retryMs;
      if (!(error instanceof TransientError) || Date.now() >= deadline) throw error;
    }

    await pause(pauseMs * (0.5 + Math.random()), signal);
    pauseMs = Math.min(2 * pauseMs, 2000);
  }
}

/** By this header the service recognises a repeated request, and gives it no second effect. */
export function idempotencyHeader(): Record<string, string> {
  return { "idempotency-key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
}

export function parseAnswer<T>(text: string): T {
  try {
    return JSON.parse(text) as T;
  } catch (cause) {
    throw new SandboxError("the answer broke off or is not the service's; try again, and check its URL", undefined, { cause });
  }
}
