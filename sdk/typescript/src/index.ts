export { SandboxError } from "./connection.js";
export type { Labels } from "./labels.js";
export { type Display, OutputFile, Result, type Table } from "./result.js";
export { Sandbox, type SandboxOptions, type WorkspaceOptions } from "./sandbox.js";
export type { Content, RunOptions } from "./spec.js";
export type { Changes, Found, Listing, Offer, Run, RunSpec, RunStatus, WorkspaceStatus } from "./types.js";
export { type FolderOptions, Workspace } from "./workspace.js";
