export { SandboxError } from "./connection.js";
export { OutputFile, Result } from "./result.js";
export { Sandbox, type SandboxOptions } from "./sandbox.js";
export type { Content, RunOptions } from "./spec.js";
export type { Offer, Run, RunSpec, RunStatus } from "./types.js";
