/** The files that a run wrote in a workspace. Its status has only the small ones, and the rest are in its snapshot. */

import { OutputFile } from "./result.js";
import type { Run } from "./types.js";
import type { Workspace } from "./workspace.js";

/** A run returns at most this many files. */
const MAX_FILES = 64;
/** The supervisor leaves the same folders out of a run's outputs. */
const CACHES = ["__pycache__", "node_modules"];

/** Adds to `files` what the run wrote and its status has no room for. */
export async function addLargeFiles(files: Map<string, OutputFile>, { metadata, spec, status }: Run, workspace: Workspace): Promise<void> {
  const { before, after: snapshot, added = 0, changed = 0 } = status?.workspace ?? {};
  const hasAll = files.size >= Math.min(added + changed, MAX_FILES);
  if (!snapshot || snapshot === before || spec.outputs || hasAll) return;

  const excluded = (spec.files ?? []).map(({ path }) => path);
  if (spec.resultSchema) excluded.push("result.json");

  const { changes } = await workspace.changes(".", { since: before, snapshot, gitignore: false, trust: true });
  for (const change of changes) {
    if (files.size >= MAX_FILES) return;

    const isFile = /^(file|executable):/.test(change.new ?? "");
    const path = outputPath(change.path);
    if (!isFile || path === undefined || files.has(path) || excluded.includes(path)) continue;

    const { entry } = await workspace.list(`./${path}`, { snapshot });
    const download = async (signal?: AbortSignal) => {
      const answer = await workspace.read(`./${path}`, { snapshot });
      const body = answer.body ?? new Blob().stream();
      return body.pipeThrough(new TransformStream<Uint8Array, Uint8Array>(), { signal });
    };
    files.set(path, new OutputFile(metadata.name, { path, size: entry.size }, download));
  }
}

/** Decodes a path, or gives undefined if a run would not return that file. */
function outputPath(encoded: string): string | undefined {
  if (encoded.split("/").some((name) => name.startsWith(".") || CACHES.includes(name))) return undefined;
  try {
    const path = decodeURIComponent(encoded);
    return /\p{C}/u.test(path) ? undefined : path;
  } catch {
    // No run returns a file whose name is not UTF-8.
    return undefined;
  }
}
