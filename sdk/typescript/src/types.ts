import type { components } from "./generated/openapi.js";

type Schemas = components["schemas"];

export type Offer = Schemas["Offer"];
export type Problem = Schemas["Problem"];
export type Run = Schemas["Run"];
export type RunSpec = Schemas["RunSpec"] & { tools?: { name: string; parameters?: string[] }[] };
export type RunStatus = Schemas["RunStatus"] & { calls?: Call[]; lastCall?: number };
export type Call = { id: number; tool: string; argumentsJSON: string };
export type Reply = { id: number; valueJSON?: string; sha256?: string; error?: string };
export type InputFile = Schemas["InputFile"];
export type FileEntry = Schemas["OutputFile"];
export type StoredFile = Schemas["StoredFile"];
export type Changes = Schemas["Changes"];
export type Found = Schemas["Found"];
export type Listing = Schemas["Listing"];
export type WorkspaceObject = Schemas["Workspace"] & { spec: { image?: string }; status: { image?: { reference: string } } };
export type WorkspaceStatus = Schemas["WorkspaceStatus"];
export type Written = Schemas["Written"];
