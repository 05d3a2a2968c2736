/** Checks that an answer's body has arrived whole. */

import { SandboxError } from "./connection.js";

/** This header asks the service to end a body of unknown length with a mark, since a gateway may hide that it was cut. */
export const END_MARK = "sandboxrun-end-mark";

interface BodyOptions {
  /** The body's length, if it is known. */
  size?: number;
  signal?: AbortSignal | undefined;
}

/** Gives the body without its end mark. The stream ends in a `SandboxError` if the mark is missing or the size is wrong. */
export function checkedBody(answer: Response, { size, signal }: BodyOptions = {}): ReadableStream<Uint8Array> {
  const reader = (answer.body ?? new Blob().stream()).getReader();
  const mark = answer.headers.get(END_MARK) ?? "";
  // The last bytes are held back, since they may turn out to be the mark.
  let pending: Uint8Array = new Uint8Array();
  let delivered = 0;

  async function nextChunk(): Promise<Uint8Array | undefined> {
    try {
      return (await reader.read()).value;
    } catch (cause) {
      signal?.throwIfAborted();
      throw brokeOff(cause);
    }
  }

  function checkEnd(): void {
    const hasMark = new TextDecoder().decode(pending) === mark;
    const hasSize = size === undefined || delivered === size;
    if (!hasMark || !hasSize) throw brokeOff();
  }

  return new ReadableStream({
    async pull(controller) {
      while (pending.length <= mark.length) {
        const chunk = await nextChunk();
        if (!chunk) {
          checkEnd();
          return controller.close();
        }
        pending = concatenate(pending, chunk);
      }

      const ready = pending.subarray(0, pending.length - mark.length);
      pending = pending.slice(ready.length);
      delivered += ready.length;
      controller.enqueue(ready);
    },
    cancel: (reason) => reader.cancel(reason),
  });
}

function brokeOff(cause?: unknown): SandboxError {
  return new SandboxError("the answer broke off; try again", undefined, { cause });
}

function concatenate(first: Uint8Array, second: Uint8Array): Uint8Array {
  const joined = new Uint8Array(first.length + second.length);
  joined.set(first);
  joined.set(second, first.length);
  return joined;
}
