/** Follows a run to its end, over as many streams of events as that takes. */

import { type Connection, SandboxError } from "./connection.js";
import { parseExactly } from "./json.js";
import { pause } from "./pause.js";
import type { RunOptions } from "./spec.js";
import type { Run, RunStatus } from "./types.js";

/** The service sends a comment every 15 s, so a stream that is silent for this long is dead. */
const SILENCE_MS = 45_000;

interface FollowOptions extends Pick<RunOptions, "onStdout" | "onStderr" | "signal"> {
  /** This gets each status of the run until it has finished. */
  onState?: (status: RunStatus) => void;
}

export async function follow(connection: Connection, run: Run, { onStdout, onStderr, onState, signal }: FollowOptions): Promise<Run> {
  const { name } = run.metadata;
  // The controller enforces this deadline. If none is running, the run never gets a status.
  const startDeadline = Date.now() + 1000 * (run.spec.startDeadlineSeconds ?? 300);
  let lastId = "0,0";
  let isTakenUp = false;

  for (;;) {
    const answer = await connection.send(["runs", name, "events"], { headers: { "last-event-id": lastId }, signal });
    let fields: Record<string, string> = {};
    for await (const line of lines(answer)) {
      const colon = line.indexOf(":");
      if (colon > 0) fields[line.slice(0, colon)] = line.slice(colon + 1).trimStart();

      // An empty line ends an event.
      if (line === "" && fields.data) {
        if (fields.event === "end") return parseExactly(fields.data) as Run;

        const data: unknown = JSON.parse(fields.data);
        if (fields.event === "state") onState?.(data as RunStatus);
        if (fields.event === "stdout") onStdout?.((data as { text: string }).text);
        if (fields.event === "stderr") onStderr?.((data as { text: string }).text);

        lastId = fields.id ?? lastId;
        isTakenUp = true;
        fields = {};
      }

      if (!isTakenUp && Date.now() > startDeadline) {
        throw new SandboxError(`no controller has taken up run ${name}; tell the cluster's owner`);
      }
    }
    await pause(200 + 400 * Math.random(), signal);
  }
}

/** Yields the complete lines of an answer, until it ends, breaks or falls silent. */
async function* lines(answer: Response): AsyncGenerator<string> {
  const reader = answer.body?.pipeThrough(new TextDecoderStream()).getReader();
  const close = () => reader?.cancel().catch(() => undefined);
  let rest = "";
  try {
    for (;;) {
      const timer = setTimeout(close, SILENCE_MS);
      const chunk = await reader?.read().catch(() => undefined);
      clearTimeout(timer);
      if (chunk?.value === undefined) return;

      const parts = (rest + chunk.value).split("\n");
      rest = parts.pop() ?? "";
      yield* parts;
    }
  } finally {
    await close();
  }
}
