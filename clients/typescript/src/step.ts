/** One pass through the gate: ask, act, and report how it ended. */

import { AsyncLocalStorage } from "node:async_hooks";
import { AgentError, AlreadyEnded, Unreported } from "./errors.js";
import { byteLength, copy, type Recorded } from "./json.js";
import type { Transport } from "./transport.js";

const DETAIL_BYTES = 4096;
const RESULT_BYTES = 256 << 10;

/** A step that may go ahead. */
export interface Step {
  /** Give this to the system that is acted on, as its idempotency key. */
  readonly id: string;
  /** It was allowed before, so an earlier run may already have acted. */
  readonly resumed: boolean;
  /** Set it to put up to 4 KiB of JSON in the step's event. */
  detail?: unknown;
}

/** The side effect. What it returns, up to 256 KiB of JSON, is recorded. */
export type Act<T> = (step: Step) => T | PromiseLike<T>;

/** @internal */
export interface Allowed {
  step_id: string;
  run_id: string;
  resumed: boolean;
}

/** @internal */
export interface Gate {
  ask(): Promise<Allowed>;
  /** Whether this error stopped the step from outside, so that nobody knows what it did. */
  isCutOff(error: unknown, step: Step): boolean;
}

/** @internal Has a value inside a step's function. */
export const enclosing = new AsyncLocalStorage<Step>();

/** @internal The result of `act`, now or from an earlier run. Both have been through JSON. */
export async function runOnce<T>(
  transport: Transport,
  gate: Gate,
  act: Act<T>,
): Promise<Recorded<T>> {
  let allowed: Allowed;
  try {
    allowed = await gate.ask();
  } catch (error) {
    if (error instanceof AlreadyEnded && "result" in error.problem) {
      return error.problem.result as Recorded<T>;
    }
    throw error;
  }
  if (typeof allowed.step_id !== "string") {
    throw new AgentError("the answer is not a partywall agent's");
  }
  const step: Step = { id: allowed.step_id, resumed: allowed.resumed };
  const report = (ending: Ending) => send(transport, step, allowed.run_id, ending);
  let returned: T;
  try {
    returned = await enclosing.run(step, act, step);
    if (/Generator]$/.test(Object.prototype.toString.call(returned))) {
      throw new TypeError("a step's function must not yield: it has not run");
    }
  } catch (error) {
    if (!gate.isCutOff(error, step)) {
      // The message stays here, because it may quote a secret.
      step.detail ??= { error: error instanceof Error ? error.name : typeof error };
      await report({ outcome: "failed" });
    }
    throw error;
  }
  try {
    const result = copy(returned);
    await report({ outcome: "succeeded", result });
    return result;
  } catch (cause) {
    if (cause instanceof Unreported) {
      throw cause;
    }
    // A result that cannot be kept must not cost the step its outcome.
    await report({ outcome: "succeeded" });
    const why = cause instanceof Error ? cause.message : "it is not JSON";
    throw new TypeError(`the step succeeded, but its result was not recorded: ${why}`, { cause });
  }
}

interface Ending {
  outcome: "succeeded" | "failed";
  result?: unknown;
}

/** It takes no signal: an outcome that is known is always worth sending. */
async function send(transport: Transport, step: Step, run: string, ending: Ending): Promise<void> {
  if (byteLength(ending.result) > RESULT_BYTES) {
    throw new TypeError(`it must be at most ${RESULT_BYTES} bytes of JSON`);
  }
  const body = { ...ending, run_id: run, detail: fit(step.detail) };
  // Long enough for the agent to restart, whatever the caller's own patience.
  const wait = Math.max(transport.wait, 60);
  try {
    await transport.call(`/v1/steps/${step.id}/outcome`, body, { wait });
  } catch (cause) {
    if (!(cause instanceof AgentError) || ("result" in ending && cause.problem.status === 422)) {
      throw cause;
    }
    // Not `Paused`, which invites the caller to do the step again.
    throw new Unreported(cause.message, { step_id: step.id }, { cause });
  }
}

/** A detail that cannot be sent must not cost the step its outcome. */
function fit(detail: unknown): unknown {
  const omitted = { omitted: `the detail is not JSON of at most ${DETAIL_BYTES} bytes` };
  try {
    return byteLength(detail) <= DETAIL_BYTES ? detail : omitted;
  } catch {
    return omitted;
  }
}
