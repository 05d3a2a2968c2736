export { SandboxError } from "./connection.js";
export { type Display, OutputFile, Result, type Table } from "./result.js";
export { Sandbox, type SandboxOptions } from "./sandbox.js";
export type { Content, RunOptions } from "./spec.js";
export type { Found, Listing, Offer, Run, RunSpec, RunStatus, WorkspaceStatus } from "./types.js";
export { Workspace } from "./workspace.js";
