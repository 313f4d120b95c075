/** A worker that claims tasks, keeps their leases and reports how they ended. */

import { randomUUID } from "node:crypto";
import { inspect } from "node:util";
import { type Agent, currentTask } from "./agent.js";
import { AgentError, AlreadyEnded, Parked, Paused } from "./errors.js";
import { mask } from "./mask.js";
import { Attempt, type Claimed, type Task } from "./task.js";
import { now, sleep } from "./time.js";

const BATCH = 1000;
// Short, so that `stop` is noticed soon.
const CLAIM_SECONDS = 5;
const ERROR_CHARACTERS = 1000;
const RELEASED: Ending = { outcome: "released" };

/** What it returns is the task's output, and an error fails the attempt. */
export type Handler<Input = unknown> = (task: Task<Input>) => unknown;

export interface Log {
  info(message: string): void;
  error(message: string): void;
}

export interface WorkerOptions {
  /** How many handlers run at once, by default 4. */
  concurrency?: number | undefined;
  /** By default 60. A handler that blocks the event loop for longer loses its task. */
  leaseSeconds?: number | undefined;
  /** By default errors go to standard error, and nothing else is logged. */
  log?: Log | undefined;
}

interface Ending {
  outcome: "succeeded" | "failed" | "released";
  output?: unknown;
  spawn?: unknown[] | undefined;
  error?: string;
}

interface Receipts {
  results?: { status: string; error?: string | null }[];
}

export class Worker {
  readonly #agent: Agent;
  readonly #concurrency: number;
  readonly #leaseSeconds: number;
  readonly #log: Log;
  readonly #handlers = new Map<string, Handler>();
  readonly #running = new Map<Attempt, Promise<void>>();
  #stopping = new AbortController();
  #wake = () => {};

  constructor(agent: Agent, options: WorkerOptions = {}) {
    const { concurrency = 4, leaseSeconds = 60 } = options;
    if (!Number.isInteger(concurrency) || concurrency < 1 || concurrency > BATCH) {
      throw new RangeError(`concurrency must be from 1 to ${BATCH}`);
    }
    this.#agent = agent;
    this.#concurrency = concurrency;
    this.#leaseSeconds = leaseSeconds;
    this.#log = options.log ?? { info: () => {}, error: (message) => console.error(message) };
    // Otherwise the first failed task would end the process, and the steps beside it.
    if (typeof this.#log.info !== "function" || typeof this.#log.error !== "function") {
      throw new TypeError("log must have `info` and `error`, as `console` does");
    }
  }

  /** Only tasks whose action has a handler are claimed. `Input` is not checked. */
  task<Input = unknown>(action: string, handler: Handler<Input>): this {
    this.#handlers.set(action, handler as Handler);
    return this;
  }

  /**
   * Works until `stop`, through outages, and then finishes what it has begun.
   * A task that is waiting for the link is given back, and loses no attempt.
   */
  async run(): Promise<void> {
    if (this.#handlers.size === 0) {
      throw new Error("the worker has no handler; add one with worker.task");
    }
    const finished = new AbortController();
    const keeping = this.#keepLeases(finished.signal);
    try {
      await this.#claimUntilStopped();
    } finally {
      // Also after an error, or this would wait for the link.
      const wasStopped = this.#stopping.signal.aborted;
      this.stop();
      await Promise.allSettled(this.#running.values());
      finished.abort();
      await keeping;
      if (!wasStopped) {
        this.#stopping = new AbortController();
      }
    }
  }

  stop(): void {
    this.#stopping.abort();
    this.#wake();
  }

  async #claimUntilStopped(): Promise<void> {
    const stopping = this.#stopping.signal;
    let claimId = randomUUID();
    while (!stopping.aborted) {
      const free = this.#concurrency - this.#running.size;
      if (free <= 0) {
        await new Promise<void>((resolve) => {
          this.#wake = resolve;
        });
        continue;
      }
      try {
        for (const claimed of await this.#claim(claimId, free)) {
          const task = new Attempt(claimed, this.#agent, stopping);
          const work = currentTask.run(task.id, () => this.#work(task));
          this.#running.set(task, work);
        }
        claimId = randomUUID();
      } catch (error) {
        if (!(error instanceof Paused)) {
          throw error;
        }
        // The id is kept, in case the tasks were leased and the reply lost.
        this.#log.info(`not claiming tasks: ${error.message}`);
        await sleep(1, stopping);
      }
    }
  }

  /** It is never aborted, because the tasks may have been leased already. */
  async #claim(claimId: string, most: number): Promise<Claimed[]> {
    const claim = {
      claim_id: claimId,
      max_tasks: most,
      wait_seconds: CLAIM_SECONDS,
      lease_seconds: this.#leaseSeconds,
      actions: [...this.#handlers.keys()],
    };
    const { transport } = this.#agent;
    const call = { wait: 0 };
    return (await transport.call<{ tasks: Claimed[] }>("/v1/tasks/claim", claim, call)).tasks;
  }

  async #work(task: Attempt): Promise<void> {
    try {
      const ending = await this.#handle(task);
      await task.end();
      await this.#complete(task, ending);
    } catch (error) {
      this.#log.error(`task ${task.id} was not reported, and will run again: ${describe(error)}`);
    } finally {
      this.#running.delete(task);
      this.#wake();
    }
  }

  async #handle(task: Attempt): Promise<Ending> {
    try {
      const output = await this.#handlers.get(task.action)?.(task);
      const spawn = task.spawned.length > 0 ? task.spawned : undefined;
      // Also if the handler caught `Parked`, since its step has not run.
      return task.isParked ? RELEASED : { outcome: "succeeded", output, spawn };
    } catch (error) {
      if (task.isParked || error instanceof Parked) {
        this.#log.info(`task ${task.id} goes on later: ${describe(error)}`);
        return RELEASED;
      }
      this.#log.error(`task ${task.id} failed\n${trace(error)}`);
      return failure(error);
    }
  }

  async #complete(task: Attempt, ending: Ending): Promise<void> {
    const body = { completions: [{ ...task.lease, ...ending }] };
    let receipts: Receipts;
    try {
      const call = { wait: this.#leaseSeconds };
      receipts = await this.#agent.transport.call("/v1/tasks/complete", body, call);
    } catch (error) {
      if (error instanceof Paused || ending.outcome !== "succeeded") {
        throw error;
      }
      this.#log.error(`the output or spawn of task ${task.id} was refused: ${describe(error)}`);
      return await this.#complete(task, failure(error));
    }
    for (const { error } of receipts.results ?? []) {
      if (error) {
        this.#log.error(`task ${task.id} failed: ${mask(error)}`);
      }
    }
  }

  async #keepLeases(finished: AbortSignal): Promise<void> {
    const every = this.#leaseSeconds / 3;
    let due = now() + every;
    while (!finished.aborted) {
      await sleep(Math.min(every, 1), finished);
      const tasks = [...this.#running.keys()];
      // One that is parked may still have a step under way, so no other may claim it.
      const parked = tasks.filter((task) => task.isParked);
      await this.#beat(parked, true, finished);
      if (now() >= due) {
        due = now() + every;
        await this.#beat(tasks, false, finished);
      }
    }
  }

  async #beat(tasks: Attempt[], waiting: boolean, signal: AbortSignal): Promise<void> {
    if (tasks.length === 0) {
      return;
    }
    const leases = tasks.map((task) => task.lease);
    const beat = { leases, lease_seconds: this.#leaseSeconds, waiting };
    try {
      const call = { wait: 0, signal };
      const path = "/v1/tasks/heartbeat";
      const { results = [] } = await this.#agent.transport.call<Receipts>(path, beat, call);
      for (const [index, { status }] of results.entries()) {
        if (status === "stale" || status === "cancelled") {
          tasks[index]?.lose();
        }
      }
    } catch (error) {
      if (error instanceof AgentError) {
        this.#log.info(`leases were not extended: ${error.message}`);
      }
    }
  }
}

function describe(error: unknown): string {
  const whole = { breakLength: Infinity, maxStringLength: null };
  const text = error instanceof Error ? `${error.name}: ${error.message}` : inspect(error, whole);
  return mask(text.replaceAll("\0", ""));
}

/** The stacks of an error and its causes, without their fields, which may hold a whole request. */
function trace(error: unknown): string {
  const stacks = new Map<Error, string>();
  for (let it = error; it instanceof Error && !stacks.has(it); it = it.cause) {
    stacks.set(it, it.stack ?? it.message);
  }
  return stacks.size > 0 ? mask([...stacks.values()].join("\ncaused by ")) : describe(error);
}

function failure(error: unknown): Ending {
  // Masked before it is cut, since half of a secret would not be found.
  let text = describe(error);
  if (error instanceof AlreadyEnded && error.outcome === "succeeded") {
    text += `; no result was recorded: retry the task with one for ${error.stepId}`;
  }
  // Through UTF-8, which replaces half of a surrogate pair.
  return { outcome: "failed", error: Buffer.from(text.slice(0, ERROR_CHARACTERS)).toString() };
}
