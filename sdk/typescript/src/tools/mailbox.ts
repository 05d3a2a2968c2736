/** Decides which calls are new and which replies to write. It sends nothing itself. */

import { storedSize } from "../json.js";
import type { Call, Reply, RunStatus } from "../types.js";

/** Limit: The replies in a run's spec, together, as stored. */
export const MAX_INLINE_BYTES = 256 << 10;
/** A reply waits this long for those of the calls that came with its own, since each write stores the whole run again. */
const LINGER_MS = 25;
/** A write that was given up for lost may still land, and replace a later one. So replies are written again this often while their calls are listed. */
const REWRITE_MS = 3000;

export class Mailbox {
  readonly #seen = new Set<number>();
  /** For each call that is listed, this has the id of the first of the calls that were first seen with it. */
  readonly #batches = new Map<number, number | undefined>();
  readonly #replies = new Map<number, { reply: Reply; size: number }>();
  #written = new Set<number>();
  #isClosed = false;
  #onChange: (() => void) | undefined;

  /** Gives the calls that no earlier status had, and forgets the replies that the pod has got. */
  receive({ calls = [], lastCall = 0 }: RunStatus): Call[] {
    const listed = new Map(calls.map((call) => [call.id, call]));
    for (const id of this.#batches.keys()) {
      // After a reconnection, a status may be older than the last one. It then says nothing of later calls.
      if (listed.has(id) || id > lastCall) continue;
      this.#batches.delete(id);
      this.#replies.delete(id);
    }

    const unseen = [...listed.values()].filter(({ id }) => !this.#seen.has(id));
    for (const { id } of unseen) {
      this.#seen.add(id);
      this.#batches.set(id, unseen[0]?.id);
    }
    this.#onChange?.();
    return unseen;
  }

  hasRoomFor(reply: Reply): boolean {
    const taken = [...this.#replies.values()].reduce((sum, { size }) => sum + size, 0);
    return taken + storedSize(reply) <= MAX_INLINE_BYTES;
  }

  /** A reply for which the run has no room waits until earlier ones have gone. */
  post(reply: Reply): void {
    if (this.#batches.has(reply.id)) this.#replies.set(reply.id, { reply, size: storedSize(reply) });
    this.#onChange?.();
  }

  /** Waits until spec.replies should be replaced, and gives its new value. It gives undefined once it is closed. */
  async nextWrite(): Promise<Reply[] | undefined> {
    for (;;) {
      await this.#waitFor(() => this.#unwritten().length > 0, REWRITE_MS);
      await this.#waitFor(() => !this.#lacksPartOfBatch(), LINGER_MS);
      if (this.#isClosed) return undefined;

      const fitting = this.#fitting();
      this.#written = new Set(fitting.map(({ id }) => id));
      if (fitting.length) return fitting;
    }
  }

  writeFailed(): void {
    this.#written.clear();
  }

  close(): void {
    this.#isClosed = true;
    this.#onChange?.();
  }

  #waitFor(condition: () => boolean, milliseconds: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, milliseconds);
      this.#onChange = () => {
        if (!this.#isClosed && !condition()) return;
        clearTimeout(timer);
        resolve();
      };
      this.#onChange();
    });
  }

  #fitting(): Reply[] {
    const fitting: Reply[] = [];
    let room = MAX_INLINE_BYTES;
    for (const { reply, size } of this.#replies.values()) {
      if (size > room) continue;
      fitting.push(reply);
      room -= size;
    }
    return fitting;
  }

  #unwritten(): Reply[] {
    return this.#fitting().filter(({ id }) => !this.#written.has(id));
  }

  #lacksPartOfBatch(): boolean {
    const running = new Set([...this.#batches].filter(([id]) => !this.#replies.has(id)).map(([, batch]) => batch));
    return this.#unwritten().some(({ id }) => running.has(this.#batches.get(id)));
  }
}
