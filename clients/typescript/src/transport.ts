/** Calls to the agent: what its answers mean, and how a paused call is repeated. */

import { randomUUID } from "node:crypto";
import {
  AgentError,
  AlreadyEnded,
  AwaitingApproval,
  Paused,
  type Problem,
  Rejected,
} from "./errors.js";
import { Http, type Reply } from "./http.js";
import { encode } from "./json.js";
import { now, sleep } from "./time.js";

// The longest that one request is held open, and how much longer its answer may take.
const POLL_SECONDS = 30;
const ANSWER_SECONDS = 45;
const LONGEST_PAUSE = 2;
const PROBLEMS = new Map([
  ["urn:partywall:problem:rejected", Rejected],
  ["urn:partywall:problem:step-ended", AlreadyEnded],
]);

export interface CallOptions {
  /** For how many seconds a paused call is repeated. It may be `Infinity`. */
  wait?: number | undefined;
  /** Gives the call up, which then throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

type Body = Record<string, unknown>;
type Headers = Record<string, string | undefined>;

interface Call extends CallOptions {
  key?: string | undefined;
  /** It waits at the agent, with `wait_seconds`. */
  polls?: boolean;
  headers?: Headers;
  onPause?: (paused: Paused) => void;
}

export class Transport {
  readonly wait: number;
  readonly #http: Http;
  readonly #token: string | undefined;

  constructor(url: string, token: string | undefined, wait: number) {
    this.#http = new Http(url, POLL_SECONDS + ANSWER_SECONDS);
    this.#token = token?.trim();
    this.wait = wait;
  }

  /** A POST, or with no body a GET. Every call that comes here is safe to repeat. */
  async call<Answer>(path: string, given: Body | undefined, call: Call = {}): Promise<Answer> {
    // A copy, so that each repeat says the same although the caller's objects change.
    const body: Body | undefined = given && JSON.parse(encode(given));
    let key = call.key;
    if (key === undefined && body?.lease) {
      // A key made up here would name a new step in each attempt at the task.
      body.call_id = randomUUID();
    } else if (body) {
      key ??= randomUUID();
    }
    const headers = this.#headers({ "Idempotency-Key": key, ...call.headers });
    const until = now() + (call.wait ?? this.wait);
    for (let pause = 0.05; ; pause = Math.min(pause * 2, LONGEST_PAUSE)) {
      if (body && call.polls) {
        body.wait_seconds = Math.ceil(Math.min(Math.max(until - now(), 0), POLL_SECONDS));
      }
      try {
        return understand(await this.#exchange(path, headers, body, call.signal)) as Answer;
      } catch (error) {
        if (!(error instanceof Paused)) {
          throw error;
        }
        call.onPause?.(error);
        if (!(now() < until)) {
          throw error;
        }
      }
      await sleep(Math.min(pause * (0.5 + Math.random() / 2), until - now()), call.signal);
    }
  }

  async #exchange(
    path: string,
    headers: Record<string, string>,
    body: Body | undefined,
    signal: AbortSignal | undefined,
  ): Promise<Reply> {
    try {
      signal?.throwIfAborted();
      return await this.#http.exchange(path, headers, body && JSON.stringify(body), signal);
    } catch (cause) {
      signal?.throwIfAborted();
      throw new Paused(`the agent is out of reach: ${(cause as Error).message}`, {}, { cause });
    }
  }

  #headers(own: Headers): Record<string, string> {
    const bearer = this.#token ? `Bearer ${this.#token}` : undefined;
    const named = { "Content-Type": "application/json", Authorization: bearer, ...own };
    const headers: Record<string, string> = {};
    for (const [name, value] of Object.entries(named)) {
      if (value === undefined) {
        continue;
      }
      // Node writes each character as one byte, and the agent reads UTF-8.
      const bytes = Buffer.from(value).toString("latin1");
      if (/[^\t -~\x80-\xff]/.test(bytes)) {
        // Without the value, which may be the token.
        throw new TypeError(`the header ${name} must not hold a control character`);
      }
      headers[name] = bytes;
    }
    return headers;
  }
}

function understand({ status, text }: Reply): object {
  const answer = parse(text);
  if (!answer) {
    const Kind = status >= 500 ? Paused : AgentError;
    throw new Kind(`the answer (${status}) is not a partywall agent's`);
  }
  if (status === 202 && answer.state === "awaiting_approval") {
    throw new AwaitingApproval(answer.reason ?? "", answer);
  }
  if (status < 300) {
    return answer;
  }
  const fallback = status === 429 || status === 503 ? Paused : AgentError;
  const Refusal = PROBLEMS.get(answer.type ?? "") ?? fallback;
  throw new Refusal(answer.detail ?? `the agent answered ${status}`, answer);
}

function parse(text: string): (Problem & { state?: string; reason?: string }) | undefined {
  try {
    const answer = JSON.parse(text);
    return answer?.constructor === Object ? answer : undefined;
  } catch {
    return undefined;
  }
}
