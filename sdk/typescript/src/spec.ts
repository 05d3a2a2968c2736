/** Turns the arguments of `run` into a spec, choosing text, base64 or an upload for each file. */

import { storedSize } from "./json.js";
import type { Labels } from "./labels.js";
import { OutputFile } from "./result.js";
import { checkedTools, positionalNames, type Tools } from "./tools/tool.js";
import type { InputFile, RunSpec } from "./types.js";

/** A string is the file's text, never its path. For a large file on disk, give `await fs.openAsBlob(path)`. */
export type Content = string | Uint8Array | Blob | OutputFile;

type SpecField = "args" | "env" | "packages" | "outputs" | "limits" | "network" | "workspace" | "notebook" | "startDeadlineSeconds" | "ttlSecondsAfterFinished";

export interface RunOptions extends Pick<RunSpec, SpecField> {
  /** It defaults to `python`, or to the first runtime that allows the image of the run or of its workspace. */
  runtime?: string;
  /** An image to run in, in place of the runtime's. The policy must allow it. */
  image?: string;
  /** These are added to the labels of the sandbox. */
  labels?: Labels;
  /** The keys are paths in /work. The `files` of an earlier result can be given as they are. */
  files?: Record<string, Content> | Map<string, Content>;
  stdin?: string | Uint8Array;
  /** The code can call these from the module `agent_tools`. They run in this process. */
  tools?: Tools;
  /** A JSON Schema that /work/result.json must meet. */
  resultSchema?: object;
  /** This is called with new output while the code runs, at most every 2 s, and with the rest at its end. */
  onStdout?: (text: string) => void;
  onStderr?: (text: string) => void;
  /** Aborting it cancels the run, and rejects with its reason. */
  signal?: AbortSignal | undefined;
}

export type Program = { code: string | Uint8Array } | { command: string[] };

type Upload = (file: Blob) => Promise<string>;

/** A run may hold 512 KiB, and some of that is kept free for the hashes and for the fields that the service adds. */
const MAX_SPEC_BYTES = (512 - 32) << 10;
/** Text up to this size stays text, even if base64 would be shorter. */
const SMALL_TEXT_BYTES = 4096;
/** Admission refuses these control characters and noncharacters. U+FFFD may stand for invalid UTF-8. */
const REFUSED_CHARACTERS = /[\u007f-\u009f\ufffd-\uffff]/;
/** These options are the client's own. JSON leaves out a field that is undefined. */
const CLIENT_OPTIONS = { labels: undefined, onStdout: undefined, onStderr: undefined, signal: undefined };

export async function build(program: Program, policyName: string, options: RunOptions, upload: Upload): Promise<RunSpec> {
  // All other options are passed on. The service refuses one that it does not know, so a misspelt one is never dropped.
  const { runtime, files = {}, stdin, resultSchema, tools, ...others } = options;
  const spec: RunSpec = { ...others, ...CLIENT_OPTIONS, runtime, policyName };

  if ("command" in program) {
    spec.command = program.command;
  } else {
    const encoded = encode(program.code);
    spec.code = encoded.text;
    spec.codeBase64 = encoded.base64;
  }

  if (stdin !== undefined) {
    const encoded = encode(stdin);
    spec.stdin = encoded.text;
    spec.stdinBase64 = encoded.base64;
  }
  if (resultSchema) spec.resultSchema = JSON.stringify(resultSchema);

  const listed = [...checkedTools(tools)].map(([name, tool]) => ({ name, parameters: positionalNames(tool) }));
  if (listed.length) spec.tools = listed;

  const contents = files instanceof Map ? [...files] : Object.entries(files);
  spec.files = await inputFiles(contents, MAX_SPEC_BYTES - storedSize(spec), upload);
  return spec;
}

/** The files go in the spec, smallest first, while they fit in `room`. The others are uploaded. */
async function inputFiles(contents: [string, Content][], room: number, upload: Upload): Promise<InputFile[]> {
  const entries: InputFile[] = [];
  const localFiles: { entry: InputFile; blob: Blob }[] = [];
  for (const [path, content] of contents) {
    if (content instanceof OutputFile && content.sha256 && !content.skipped) {
      entries.push({ path, sha256: content.sha256, fromRun: { name: content.run, path: content.path } });
      continue;
    }

    // An output with no hash is only in its run's workspace, so it is downloaded. That throws if it was skipped.
    const bytes = content instanceof OutputFile ? await content.bytes() : content;
    const entry: InputFile = { path };
    entries.push(entry);
    localFiles.push({ entry, blob: new Blob([bytes as BlobPart]) });
  }

  localFiles.sort((a, b) => a.blob.size - b.blob.size);
  for (const { entry, blob } of localFiles) {
    const inline = blob.size <= room ? encode(new Uint8Array(await blob.arrayBuffer())) : undefined;
    if (inline && storedSize(inline) <= room) {
      Object.assign(entry, inline);
      room -= storedSize(entry);
    } else {
      entry.sha256 = await upload(blob);
    }
  }
  return entries;
}

/** Prefers text, which a person can read in the object, unless admission would refuse it or base64 saves room. */
function encode(content: string | Uint8Array): { text?: string; base64?: string } {
  const bytes = typeof content === "string" ? new TextEncoder().encode(content) : content;
  const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  const base64Size = (bytes.length * 4) / 3;
  if (!REFUSED_CHARACTERS.test(text) && storedSize(text) <= Math.max(base64Size, SMALL_TEXT_BYTES)) return { text };

  const binary = Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
  return { base64: btoa(binary) };
}
