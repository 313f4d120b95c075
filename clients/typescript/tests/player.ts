/**
 * Plays the scripts of clients/scenarios.json, as clients/scenarios.md says.
 *
 *     player.js call SCRIPT
 *     player.js worker SETTINGS
 */

import { appendFileSync, existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import {
  Agent,
  AgentError,
  AlreadyEnded,
  type NewGraph,
  type Step,
  type Task,
  Worker,
} from "@partywall/client";

interface Line {
  run?: string;
  key?: string;
  input?: unknown;
  repeatable?: boolean;
  wait?: number;
  timeout_seconds?: number;
  does?: Line[];
  returns?: unknown;
  cancel?: true;
  raise?: string;
  await?: string;
  give?: string;
  times?: number;
  together?: Line[][];
  emit?: string;
  spawn?: string;
  needs?: string[];
  submit?: NewGraph;
  results?: true;
  attempt?: number;
  catch?: true;
}

const FLOW = process.env.FLOW ?? "";
const agent = new Agent();

async function play(script: Line[], task?: Task, step?: AbortController): Promise<unknown[]> {
  const given = [];
  for (const line of script.filter((it) => !it.attempt || it.attempt === task?.attempt)) {
    try {
      given.push(await playLine(line, task, step));
    } catch (error) {
      if (!line.catch) {
        throw error;
      }
      given.push(nameOf(error as Error));
    }
  }
  return given;
}

function nameOf(error: Error): string {
  if (error instanceof AlreadyEnded) {
    return `AlreadyEnded: ${error.outcome ?? "unknown"}`;
  }
  if (error.name === "AbortError") {
    return "cancelled";
  }
  return error instanceof AgentError ? error.name : "another error";
}

function run(action: string, line: Line, task?: Task): Promise<unknown> {
  const stop = new AbortController();
  const act = async (step: Step) => {
    appendFileSync("acted", `${action} ${step.id}\n`);
    await play(line.does ?? [], task, stop);
    return line.returns === "NaN" ? Number.NaN : line.returns;
  };
  const { key, input, repeatable, wait } = line;
  const both = { input, timeoutSeconds: line.timeout_seconds, signal: stop.signal };
  return task
    ? task.run(action, act, { ...both, key, repeatable })
    : agent.run(action, FLOW, act, { ...both, key: key ?? FLOW, wait });
}

async function submit(graph: NewGraph, { key, wait }: Line): Promise<unknown> {
  const { tasks } = await agent.graph(await agent.submit(graph, { key, wait }));
  const shown = await Promise.all(tasks.map((it) => agent.task(it.id)));
  return Object.fromEntries(shown.map((it) => [it.key, it.state]));
}

async function shortenedResults(task: Task): Promise<unknown> {
  const shorten = (it: unknown) => (typeof it === "string" && it.length > 99 ? it.length : it);
  const results = Object.entries(await task.results<unknown[]>());
  return Object.fromEntries(results.map(([key, output]) => [key, output.map(shorten)]));
}

async function playLine(line: Line, task?: Task, step?: AbortController): Promise<unknown> {
  const { key } = line;
  if (line.run) return await run(line.run, line, task);
  if (line.submit) return await submit(line.submit, line);
  if (line.together) return await Promise.all(line.together.map((it) => play(it, task)));
  if (line.results && task) return await shortenedResults(task);
  if (line.give) return line.give.repeat(line.times ?? 1);
  if (line.spawn) return task?.spawn(line.spawn, FLOW, line.input, { needs: line.needs });
  if (line.raise) throw new Error(line.raise);
  if (line.cancel) {
    step?.abort();
    await setTimeout(60_000, undefined, { signal: step?.signal });
  } else if (line.emit) {
    await (task?.emit(line.emit, null, { key }) ?? agent.emit(line.emit, FLOW, null, { key }));
  } else if (line.await) {
    while (!(line.await === "lost" ? task?.lost.aborted : existsSync(line.await))) {
      await setTimeout(20);
    }
  } else {
    return { attempt: task?.attempt, graph_input: task?.graphInput };
  }
  return null;
}

const [command, argument = ""] = process.argv.slice(2);
if (command === "call") {
  console.log(JSON.stringify(await play(JSON.parse(argument))));
} else {
  const { concurrency, lease_seconds } = JSON.parse(argument);
  const worker = new Worker(agent, { concurrency, leaseSeconds: lease_seconds });
  worker.task<Line[]>(FLOW, (task) => play(task.input, task));
  process.on("SIGTERM", () => worker.stop());
  await worker.run();
}
