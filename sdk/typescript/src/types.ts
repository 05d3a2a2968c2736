import type { components } from "./generated/openapi.js";

type Schemas = components["schemas"];

export type Offer = Schemas["Offer"];
export type Problem = Schemas["Problem"];
export type Run = Schemas["Run"];
export type RunSpec = Schemas["RunSpec"];
export type RunStatus = Schemas["RunStatus"];
export type Call = Schemas["Call"];
export type Reply = Schemas["Reply"];
export type InputFile = Schemas["InputFile"];
export type FileEntry = Schemas["OutputFile"];
export type StoredFile = Schemas["StoredFile"];
export type Changes = Schemas["Changes"];
export type Found = Schemas["Found"];
export type Listing = Schemas["Listing"];
export type WorkspaceObject = Schemas["Workspace"];
export type WorkspaceStatus = Schemas["WorkspaceStatus"];
export type Written = Schemas["Written"];
