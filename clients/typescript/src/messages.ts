/** The documents that pass through unchanged, so their members have the API's own names. */

import type { Json } from "./json.js";

export interface Status {
  connected: boolean;
  /** Why the link is down, if it is. */
  reason: string | null;
  /** Events not yet delivered. */
  held: number;
  /** Events that the control plane rejected. */
  parked: number;
  /** Whether the buffer or the disk has paused new work. */
  full: boolean;
}

export interface Event {
  type: string;
  /** Events with the same value keep their order. */
  correlation_id: string;
  data?: unknown;
}

export interface Lease {
  task_id: string;
  lease_id: string;
}

export interface TaskSettings {
  /** The keys of the tasks that must succeed first. */
  needs?: readonly string[];
  /** A definition in the registry. */
  agent?: string;
  max_attempts?: number;
  backoff_seconds?: number;
  timeout_seconds?: number;
  priority?: number;
  not_before?: string | Date;
  concurrency_key?: string;
  concurrency_limit?: number;
}

export interface NewTask extends TaskSettings {
  key: string;
  action: string;
  input?: unknown;
}

export type NewGraph = ({ name: string; tasks: readonly NewTask[] } | { workflow: string }) & {
  input?: unknown;
  [member: string]: unknown;
};

export interface TaskSummary {
  id: string;
  key: string;
  action: string;
  input: Json;
  state:
    | "waiting"
    | "ready"
    | "running"
    | "parked"
    | "succeeded"
    | "failed"
    | "skipped"
    | "cancelled";
  /** How many attempts have started. */
  attempt: number;
  /** Why the last attempt did not succeed. */
  error: string | null;
  [member: string]: unknown;
}

export interface TaskDetail extends TaskSummary {
  output: Json;
  /** Why it does not run. */
  waiting?: { reason: string } | null;
}

export interface Graph {
  id: string;
  name: string;
  state: string;
  tasks: TaskSummary[];
  [member: string]: unknown;
}

export interface Trigger {
  name: string;
  scheduled_at?: string;
  event?: { type: string; correlation_id: string; data: Json; [member: string]: unknown };
}

export interface Definition {
  spec: Json;
  overrides: Json;
}
