/**
 * What the shared scenarios cannot say. `scripts/test agent::typescript` starts an agent and runs
 * this. The control plane wants an approval for the action `large`.
 */

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { type TestContext, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import {
  Agent,
  AgentError,
  type Handler,
  Paused,
  type TaskDetail,
  Unreported,
  Worker,
} from "@partywall/client";

const agent = new Agent({ wait: 120 });
const never = () => assert.fail("it ran without a decision");

async function standIn(context: TestContext, listener: RequestListener): Promise<Agent> {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  context.after(() => server.close().closeAllConnections());
  return new Agent({ url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, wait: 0 });
}

/** Runs one task until it has ended or is parked. */
async function work(handler: Handler): Promise<TaskDetail> {
  const action = randomUUID();
  const worker = new Worker(agent, { concurrency: 1, log: { info() {}, error() {} } });
  worker.task(action, (task) => {
    const output = handler(task);
    // After the handler, since a stopping worker gives back a task that would wait.
    return Promise.resolve(output).finally(() => worker.stop());
  });
  const id = await agent.submit({ name: "test", tasks: [{ key: "t", action, max_attempts: 1 }] });
  await worker.run();
  return await agent.task((await agent.graph(id)).tasks[0].id);
}

test("a result has been through JSON, in its type too", async () => {
  const key = randomUUID();
  const result = await agent.run("send", key, () => ({ at: new Date(0), cents: [1] }), { key });
  const typed: { at: string; cents: number[] } = result;
  assert.deepEqual(typed, { at: "1970-01-01T00:00:00.000Z", cents: [1] });
  const nothing: null = await agent.run("send", key, async () => {}, { key: `${key}/void` });
  assert.equal(nothing, null);
});

test("an input that JSON would change is refused before anyone is asked", async () => {
  for (const cents of [Number.NaN, Infinity, 1n, new Map(), Promise.resolve(1), () => 1]) {
    const options = { key: randomUUID(), input: { cents } };
    await assert.rejects(agent.run("send", "flow", never, options), TypeError);
  }
});

test("a function that yields is no success", async () => {
  const key = randomUUID();
  const send = function* () {
    yield never();
  };
  await assert.rejects(agent.run("send", key, send, { key }), /has not run/);
  await assert.rejects(agent.run("send", key, never, { key }), { outcome: "failed" });
});

test("a signal ends the wait for an approval", async () => {
  const options = { key: randomUUID(), signal: AbortSignal.timeout(200) };
  await assert.rejects(agent.run("large", "flow", never, options), { name: "TimeoutError" });
});

test("a step that returns in spite of its signal has succeeded", async () => {
  const [key, stop] = [randomUUID(), new AbortController()];
  const send = () => stop.abort() ?? "sent";
  assert.equal(await agent.run("send", key, send, { key, signal: stop.signal }), "sent");
  assert.equal(await agent.run("send", key, never, { key }), "sent");
});

test("a step that is awaited late does not end the process when it parks", async () => {
  const task = await work(async (task) => {
    const large = task.run("large", never);
    await setTimeout(300);
    await large;
  });
  assert.equal(task.state, "parked");
});

test("a task ends only after the steps that its handler has left behind", async () => {
  let done = false;
  const task = await work((task) => {
    void task.run("send", async () => {
      done = await setTimeout(200, true);
    });
  });
  assert.deepEqual([task.state, done], ["succeeded", true]);
});

test("two steps with one key do not run side by side", async () => {
  let runs = 0;
  const task = await work(async (task) => {
    const send = () => task.run("send", () => setTimeout(200, ++runs), { key: "k" });
    const first = send();
    await assert.rejects(send(), /still under way/);
    return [await first, await send()];
  });
  assert.deepEqual([task.output, runs], [[1, 1], 1]);
});

test("a log that could not be written to is refused at once", () => {
  assert.throws(() => new Worker(agent, { log: console.log as never }), /`info` and `error`/);
});

test("anything that is thrown, or an output that is no JSON, fails the attempt", async () => {
  assert.equal((await work(() => Promise.reject({ code: 7 }))).error, "{ code: 7 }");
  assert.equal((await work(() => new Set())).error, "TypeError: a value of type Set is not JSON");
  const long = await work(() => Promise.reject(new Error(`\0${"😀".repeat(600)}`)));
  assert.match(long.error ?? "", /^Error: (😀)+\ufffd$/u);
});

test("only the agent's own 201 lets a step go ahead", async (context) => {
  for (const [status, body, kind] of [
    [200, "<html>", AgentError],
    [200, "{}", AgentError],
    [502, "Bad Gateway", Paused],
    [429, "{}", Paused],
  ] as const) {
    const other = await standIn(context, (_, response) => response.writeHead(status).end(body));
    await assert.rejects(other.run("send", "flow", never, { key: "k" }), { name: kind.name });
  }
});

test("a lost reply is asked for again under the same key", async (context) => {
  const keys: unknown[] = [];
  const other = await standIn(context, (request, response) => {
    const isFirst = keys.push(request.headers["idempotency-key"]) === 1;
    isFirst ? request.socket.destroy() : response.end('{"event_ids": ["e"]}');
  });
  assert.equal(await other.emit("a", "flow"), "e");
  assert.deepEqual(keys, [keys[0], keys[0]]);
  assert.ok(keys[0]);
});

test("an outcome that is not taken is never called a pause", async (context) => {
  const other = await standIn(context, (request, response) => {
    const allowed = { step_id: "s", run_id: "r", resumed: false };
    response.writeHead(request.url === "/v1/steps" ? 201 : 404).end(JSON.stringify(allowed));
  });
  const sending = other.run("send", "flow", () => 1, { key: "k" });
  await assert.rejects(sending, Unreported);
});

test("a bad token or address is refused, and the token is not shown", async () => {
  const message = "the header Authorization must not hold a control character";
  await assert.rejects(new Agent({ token: "se\ncret" }).status(), { message });
  assert.throws(() => new Agent({ url: "127.0.0.1:7410" }), /must start with http/);
});
