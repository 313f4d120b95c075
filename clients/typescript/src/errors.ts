/** What the agent says when it does not say yes. */

import type { Json } from "./json.js";

export interface Problem {
  type?: string;
  status?: number;
  detail?: string;
  step_id?: string | null;
  approval_id?: string | null;
  outcome?: "succeeded" | "failed" | null;
  result?: Json;
}

/** The agent refused a call. `problem` is its answer, if it gave one. */
export class AgentError extends Error {
  override name = "AgentError";
  readonly problem: Problem;

  constructor(message: string, problem: Problem = {}, options?: { cause?: unknown }) {
    super(message, options);
    this.problem = problem;
  }

  get stepId(): string | null {
    return this.problem.step_id ?? null;
  }
}

/** The link or the agent is down, or the buffer is full. Call again later. */
export class Paused extends AgentError {
  override name = "Paused";
}

/** A person has yet to approve the step. Call again with the same key. */
export class AwaitingApproval extends Paused {
  override name = "AwaitingApproval";

  get approvalId(): string | null {
    return this.problem.approval_id ?? null;
  }
}

/** The step must not be done. */
export class Rejected extends AgentError {
  override name = "Rejected";
}

/** A step with this key went ahead before, and must not be done again. */
export class AlreadyEnded extends AgentError {
  override name = "AlreadyEnded";

  /** It is null if nobody knows. */
  get outcome(): "succeeded" | "failed" | null {
    return this.problem.outcome ?? null;
  }
}

/** The step ran, but the agent did not take its outcome. It will end as unknown. */
export class Unreported extends AgentError {
  override name = "Unreported";
}

/**
 * Ends a handler whose task goes on later: it awaits approval, or the worker stops.
 * The task is given back even if the handler catches this.
 */
export class Parked extends Error {
  override name = "Parked";
}
