/** Requests to the service. Each is safe to repeat, and is repeated while the service is busy or away. */

import type { Problem } from "./types.js";

const PATIENCE_MS = 120_000;

/** A run could not be submitted, followed or fetched. Code that fails gives a `Result` instead. */
export class SandboxError extends Error {
  override name = "SandboxError";
  /** The HTTP status, if the service answered. */
  readonly status: number | undefined;
  /** The field that is at fault, if one is. */
  readonly field: string | undefined;
  /** What is wrong with a path in a workspace, such as ENOENT. */
  readonly code: Problem["code"];

  constructor(message: string, problem?: Partial<Problem>, options?: ErrorOptions) {
    super(message, options);
    this.status = problem?.status;
    this.field = problem?.field;
    this.code = problem?.code;
  }
}

export interface Request {
  method?: string;
  query?: Record<string, string>;
  headers?: Record<string, string>;
  body?: string | Blob;
  signal?: AbortSignal | undefined;
  patienceMs?: number;
}

export class Connection {
  readonly #url: string;
  readonly #token: string;
  /** Until then, a service that cannot be reached is more likely a wrong URL than an outage. */
  #hasAnswered = false;

  constructor(url: string, token: string) {
    if (!/^https?:\/\/./.test(url)) throw new SandboxError("the service's URL must begin with https:// or http://");
    if (!/^[!-~]+$/.test(token)) throw new SandboxError("the token is not one; give the key alone");
    this.#url = url.replace(/\/+$/, "");
    this.#token = token;
  }

  async send(path: string[], { query, headers, patienceMs = PATIENCE_MS, ...init }: Request = {}): Promise<Response> {
    const url = `${this.#url}/v1/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(query)}`;
    const options = { ...init, headers: { ...headers, authorization: `Bearer ${this.#token}` }, redirect: "manual" as const };
    const deadline = Date.now() + patienceMs;
    for (let pauseMs = 100; ; pauseMs = Math.min(2 * pauseMs, 2000)) {
      const mayWait = Date.now() < deadline;
      const answer = await fetch(url, options).catch((cause: unknown) => {
        init.signal?.throwIfAborted();
        if (mayWait && this.#hasAnswered) return undefined;
        throw new SandboxError("the service cannot be reached; check its URL and the network", undefined, { cause });
      });
      if (answer) {
        this.#hasAnswered = true;
        if (answer.ok) return answer;
        const problem = (await answer.json().catch(() => undefined)) as Problem | undefined;
        // The service says itself whether a failure may pass. A gateway's error has no problem document.
        const mayPass = answer.headers.has("retry-after") || (!problem?.detail && (answer.status >= 500 || answer.status === 429));
        if (!mayPass || !mayWait) {
          const detail = problem?.detail ?? `the answer was ${answer.status}, and not the service's; check its URL`;
          throw new SandboxError(detail, { ...problem, status: answer.status });
        }
      }
      await pause(pauseMs * (0.5 + Math.random()), init.signal);
    }
  }

  async json<T>(path: string[], request?: Request): Promise<T> {
    const answer = await this.send(path, request);
    return answer.json().catch((cause: unknown) => {
      request?.signal?.throwIfAborted();
      throw new SandboxError("the answer broke off or is not the service's", undefined, { cause });
    }) as Promise<T>;
  }
}

export function pause(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => {
      clearTimeout(timer);
      reject(signal?.reason);
    };
    const timer = setTimeout(() => {
      signal?.removeEventListener("abort", abort);
      resolve();
    }, milliseconds);
    signal?.addEventListener("abort", abort, { once: true });
  });
}
