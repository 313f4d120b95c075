/** A claimed task: what it is given, its steps, and what it spawns. */

import type { Agent } from "./agent.js";
import { AgentError, AlreadyEnded, AwaitingApproval, Parked, type Paused } from "./errors.js";
import { copy, encode, type Json, type Recorded } from "./json.js";
import type { Definition, Lease, TaskSettings, Trigger } from "./messages.js";
import { type Act, type Allowed, enclosing, runOnce, type Step } from "./step.js";

export interface StepOptions {
  /** Names the step within its task. */
  key?: string | undefined;
  /** What policies see, and what an approver is shown. */
  input?: unknown;
  /** It may run again when nobody knows how its last run ended. */
  repeatable?: boolean | undefined;
  timeoutSeconds?: number | undefined;
  /** Gives the step up. If its function then throws, the step ends as unknown. */
  signal?: AbortSignal | undefined;
}

/** What a handler is given. */
export interface Task<Input = unknown> {
  readonly id: string;
  readonly graphId: string;
  readonly key: string;
  readonly action: string;
  readonly input: Input;
  /** Counts from 1. A task runs at least once, and perhaps more often. */
  readonly attempt: number;
  readonly lease: Lease;
  readonly agent: Agent;
  /** Aborted when the lease has run out or the graph was cancelled: stop work. */
  readonly lost: AbortSignal;
  /** The `input` that its graph was submitted with. */
  readonly graphInput: Json;
  readonly trigger: Trigger | null;
  /** If it names an `agent`: that definition's `spec`, and the tenant's `overrides`. */
  readonly definition: Definition | null;
  readonly traceparent: string | null;

  /**
   * Calls `act` as a step, and records and gives what it returns.
   *
   * A later attempt, in any worker, gets that result and does not call `act`. If `act` threw, it
   * is called again, with the same `step.id`. If nobody knows how it ended, the task stops for a
   * person, unless the step is `repeatable`.
   */
  run<T>(action: string, act: Act<T>, options?: StepOptions): Promise<Recorded<T>>;
  /** The output of each task that it needs, and of what those spawned, by key. */
  results<Output = Json>(): Promise<Record<string, Output>>;
  /** Adds a task to the graph when this attempt succeeds, and not otherwise. */
  spawn(key: string, action: string, input?: unknown, settings?: TaskSettings): void;
  /** An event of this task's graph. With a `key`, later attempts add no other. */
  emit(type: string, data?: unknown, options?: { key?: string | undefined }): Promise<string>;
}

/** @internal */
export interface Claimed extends Lease {
  graph_id: string;
  key: string;
  action: string;
  input: unknown;
  attempt: number;
  graph_input?: Json;
  trigger?: Trigger | null;
  definition?: Definition | null;
  traceparent?: string | null;
  /** Null if they were too large to come with the task. */
  results?: Record<string, Json> | null;
}

interface Page {
  items: { key: string; output: Json }[];
  next: string | null;
}

/** @internal One attempt at a task. Its worker sees more of it than its handler does. */
export class Attempt implements Task {
  readonly id: string;
  readonly graphId: string;
  readonly key: string;
  readonly action: string;
  readonly input: unknown;
  readonly attempt: number;
  readonly lease: Lease;
  readonly agent: Agent;
  readonly lost: AbortSignal;
  readonly graphInput: Json;
  readonly trigger: Trigger | null;
  readonly definition: Definition | null;
  readonly traceparent: string | null;

  readonly spawned: unknown[] = [];
  isParked = false;
  #isOver = false;
  #results: Record<string, Json> | null;
  readonly #stopping: AbortSignal;
  readonly #losing = new AbortController();
  /** The steps that are being asked for, done or reported. */
  readonly #open = new Set<Promise<unknown>>();
  /** The keys of those that have one. */
  readonly #openKeys = new Set<string>();
  /** The ids of the steps that were aborted, by their key or their input. */
  readonly #cutOff = new Map<string, string>();

  constructor(claimed: Claimed, agent: Agent, stopping: AbortSignal) {
    this.id = claimed.task_id;
    this.graphId = claimed.graph_id;
    this.key = claimed.key;
    this.action = claimed.action;
    this.input = claimed.input;
    this.attempt = claimed.attempt;
    this.lease = { task_id: claimed.task_id, lease_id: claimed.lease_id };
    this.agent = agent;
    this.lost = this.#losing.signal;
    this.graphInput = claimed.graph_input ?? null;
    this.trigger = claimed.trigger ?? null;
    this.definition = claimed.definition ?? null;
    this.traceparent = claimed.traceparent ?? null;
    this.#results = claimed.results ?? null;
    this.#stopping = stopping;
  }

  run<T>(action: string, act: Act<T>, options: StepOptions = {}): Promise<Recorded<T>> {
    const running = this.#run(action, act, options);
    const forget = () => this.#open.delete(running);
    this.#open.add(running);
    // This also keeps a step that is awaited late from ending the process, and all other steps.
    running.then(forget, forget);
    return running;
  }

  async #run<T>(action: string, act: Act<T>, options: StepOptions): Promise<Recorded<T>> {
    const { input, repeatable = false, signal } = options;
    const key = this.#name(options.key);
    const name = key ?? encode([action, input]);
    if (this.isParked || this.#isOver) {
      throw new Parked("the task has been given back");
    }
    if (this.#cutOff.has(name) && !repeatable) {
      // The agent would take this for a repeat of a call whose answer was lost.
      throw new AlreadyEnded("this step was aborted, and nobody knows whether it acted", {
        step_id: this.#cutOff.get(name) ?? null,
        outcome: null,
      });
    }
    const body = {
      action,
      correlation_id: this.graphId,
      input,
      lease: this.lease,
      repeatable,
      timeout_seconds: options.timeoutSeconds,
      // If this parks the task, the steps beside it have yet to end here.
      waiting: this.#open.size > 0,
    };
    const call = { key, signal, wait: Infinity, onPause: (it: Paused) => this.#onPause(it) };
    const gate = {
      ask: () => this.agent.transport.call<Allowed>("/v1/steps", body, call),
      isCutOff: (error: unknown, step: Step) => {
        if (signal?.aborted || isAbortBy(this.lost, error)) {
          this.#cutOff.set(name, step.id);
          return true;
        }
        return false;
      },
    };
    if (key === undefined) {
      return await runOnce(this.agent.transport, gate, act);
    }
    if (this.#openKeys.has(key)) {
      // The agent would take this, too, for a repeat, and allow both.
      throw new AgentError("another step with this key is still under way");
    }
    this.#openKeys.add(key);
    try {
      return await runOnce(this.agent.transport, gate, act);
    } finally {
      this.#openKeys.delete(key);
    }
  }

  async results<Output = Json>(): Promise<Record<string, Output>> {
    if (!this.#results) {
      const entries: [string, Json][] = [];
      const call = { wait: Infinity, onPause: (it: Paused) => this.#onPause(it) };
      for (let after: string | null = ""; after !== null; ) {
        const path = `/v1/tasks/${this.id}/results?limit=1000&after=${encodeURIComponent(after)}`;
        const page: Page = await this.agent.transport.call(path, undefined, call);
        entries.push(...page.items.map((it): [string, Json] => [it.key, it.output]));
        after = page.next;
      }
      this.#results = Object.fromEntries(entries);
    }
    return this.#results as Record<string, Output>;
  }

  spawn(key: string, action: string, input?: unknown, settings?: TaskSettings): void {
    if (enclosing.getStore()) {
      throw new Error("spawn after the step, from its result: a later attempt skips the step");
    }
    // A copy, so that a loop may go on to change what it passed.
    this.spawned.push(copy({ ...settings, key, action, input }));
  }

  async emit(type: string, data?: unknown, options: { key?: string } = {}): Promise<string> {
    const event = { type, correlation_id: this.graphId, data, task_id: this.id };
    const call = { key: this.#name(options.key) };
    const { transport } = this.agent;
    return (await transport.call<{ event_id: string }>("/v1/events", event, call)).event_id;
  }

  lose(): void {
    this.#losing.abort(new Error("the task's lease is gone"));
  }

  /** Waits for steps that the handler has left behind, as `Promise.all` does on an error. */
  async end(): Promise<void> {
    this.#isOver = true;
    await Promise.allSettled(this.#open);
  }

  #onPause(paused: Paused): void {
    const isLeaving = this.isParked || this.#isOver || this.#stopping.aborted;
    if (isLeaving || paused instanceof AwaitingApproval) {
      this.isParked = true;
      throw new Parked(paused.message);
    }
  }

  #name(key: string | undefined): string | undefined {
    return key === undefined ? undefined : `${this.id}/${key}`;
  }
}

/** `fetch` throws a signal's reason, and Node's own functions an error that it caused. */
function isAbortBy(signal: AbortSignal, error: unknown): boolean {
  const cause = error instanceof Error ? error.cause : undefined;
  return signal.aborted && (error === signal.reason || cause === signal.reason);
}
