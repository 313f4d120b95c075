/** Events, steps and graphs. */

import { AsyncLocalStorage } from "node:async_hooks";
import type { Recorded } from "./json.js";
import type { Event, Graph, Lease, NewGraph, Status, TaskDetail } from "./messages.js";
import { type Act, type Allowed, runOnce } from "./step.js";
import { type CallOptions, Transport } from "./transport.js";

/** @internal The id of the task whose handler is running here. */
export const currentTask = new AsyncLocalStorage<string>();

export interface AgentOptions {
  /** By default PARTYWALL_AGENT_URL, or loopback. */
  url?: string | undefined;
  /** By default PARTYWALL_AGENT_LOCAL_TOKEN. */
  token?: string | undefined;
  /** For how many seconds a paused call is repeated, by default 30. It may be `Infinity`. */
  wait?: number | undefined;
}

export interface KeyedOptions extends CallOptions {
  /** Names it across runs of the program. Without one, only a call's own repeats are known. */
  key?: string | undefined;
}

export interface RunOptions extends KeyedOptions {
  key: string;
  /** What policies see, and what an approver is shown. */
  input?: unknown;
  /** Who asked for the step, and so cannot approve it. */
  onBehalfOf?: string | undefined;
  timeoutSeconds?: number | undefined;
}

export interface PublishOptions extends KeyedOptions {
  destinationId?: string | undefined;
  metadata?: Record<string, string> | undefined;
  lease?: Lease | undefined;
}

/** The agent beside this workload. Share one; it needs no closing. */
export class Agent {
  /** @internal */
  readonly transport: Transport;

  constructor(options: AgentOptions = {}) {
    this.transport = new Transport(
      options.url || process.env.PARTYWALL_AGENT_URL || "http://127.0.0.1:7410",
      options.token || process.env.PARTYWALL_AGENT_LOCAL_TOKEN,
      options.wait ?? 30,
    );
  }

  status(): Promise<Status> {
    return this.transport.call("/v1/status", undefined, { wait: 0 });
  }

  /** Gives the event's id once the event is on disk. */
  async emit(
    type: string,
    correlationId: string,
    data?: unknown,
    options?: KeyedOptions,
  ): Promise<string> {
    const [id] = await this.emitMany([{ type, correlation_id: correlationId, data }], options);
    return id as string;
  }

  /** Puts up to 1,000 events on disk, all or none, and gives their ids. */
  async emitMany(events: Iterable<Event>, options: KeyedOptions = {}): Promise<string[]> {
    // A key may name the same events from another task, so those stay as they are.
    const task_id = options.key ? undefined : currentTask.getStore();
    const body = { events: Array.from(events, (event) => ({ task_id, ...event })) };
    const path = "/v1/events/batch";
    return (await this.transport.call<{ event_ids: string[] }>(path, body, options)).event_ids;
  }

  /** Gives the graph's id. */
  async submit(
    graph: NewGraph,
    options: KeyedOptions & { traceparent?: string | undefined } = {},
  ): Promise<string> {
    const headers = { traceparent: options.traceparent, "Partywall-Task": currentTask.getStore() };
    const call = { ...options, headers };
    return (await this.transport.call<Graph>("/v1/task-graphs", graph, call)).id;
  }

  graph(id: string, options?: CallOptions): Promise<Graph> {
    return this.transport.call(`/v1/task-graphs/${encodeURIComponent(id)}`, undefined, options);
  }

  task(id: string, options?: CallOptions): Promise<TaskDetail> {
    return this.transport.call(`/v1/tasks/${encodeURIComponent(id)}`, undefined, options);
  }

  /**
   * Calls `act` on a live decision, and records and gives what it returns. A later call with
   * this key gives the same, and does not call `act`.
   *
   * If `act` throws, the step has failed; but if `signal` was aborted, it ends as unknown.
   */
  run<T>(
    action: string,
    correlationId: string,
    act: Act<T>,
    options: RunOptions,
  ): Promise<Recorded<T>> {
    const body = {
      action,
      correlation_id: correlationId,
      input: options.input,
      on_behalf_of: options.onBehalfOf,
      timeout_seconds: options.timeoutSeconds,
    };
    const gate = {
      ask: () => this.transport.call<Allowed>("/v1/steps", body, { ...options, polls: true }),
      isCutOff: () => options.signal?.aborted ?? false,
    };
    return runOnce(this.transport, gate, act);
  }

  /** Sends a message through Outpost, as a step, and gives the step's id. */
  async publish(
    topic: string,
    correlationId: string,
    data: Record<string, unknown>,
    options: PublishOptions = {},
  ): Promise<string> {
    const body = {
      topic,
      correlation_id: correlationId,
      data,
      destination_id: options.destinationId,
      metadata: options.metadata ?? {},
      lease: options.lease,
    };
    const call = { ...options, polls: true };
    return (await this.transport.call<Allowed>("/v1/publish", body, call)).step_id;
  }
}
