import type { components } from "../../generated/api";

export type Schemas = components["schemas"];
export type Run = Schemas["RunResult"];
export type RunEvent = Schemas["Event"];
export type RunRequest = Schemas["Request"];
export type Usage = Schemas["Usage"];
export type Vendor = Schemas["VendorInfo"];
export type VendorName = Schemas["VendorName"];
export type EventOf<Kind> = Extract<RunEvent, { kind: Kind }>;
