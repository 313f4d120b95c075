/** Steps, events and tasks through a partywall agent. */

export type { AgentOptions, KeyedOptions, PublishOptions, RunOptions } from "./agent.js";
export { Agent } from "./agent.js";
export {
  AgentError,
  AlreadyEnded,
  AwaitingApproval,
  Parked,
  Paused,
  Rejected,
  Unreported,
} from "./errors.js";
export type { Json, Recorded } from "./json.js";
export type * from "./messages.js";
export type { Act, Step } from "./step.js";
export type { StepOptions, Task } from "./task.js";
export type { CallOptions } from "./transport.js";
export type { Handler, Log, WorkerOptions } from "./worker.js";
export { Worker } from "./worker.js";
