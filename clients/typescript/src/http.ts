/** HTTP to the agent, over kept connections. */

import * as http from "node:http";
import * as https from "node:https";

export interface Reply {
  status: number;
  text: string;
}

export class Http {
  readonly #url: URL;
  readonly #timeoutSeconds: number;
  readonly #module: typeof http | typeof https;
  readonly #pool: http.Agent;

  constructor(url: string, timeoutSeconds: number) {
    if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) {
      throw new TypeError("the agent's address must start with http:// or https://");
    }
    this.#url = new URL(url);
    this.#timeoutSeconds = timeoutSeconds;
    this.#module = this.#url.protocol === "https:" ? https : http;
    this.#pool = new this.#module.Agent({ keepAlive: true, maxFreeSockets: 32 });
  }

  /** A POST, or with no body a GET. */
  async exchange(
    path: string,
    headers: Record<string, string>,
    body: string | undefined,
    signal: AbortSignal | undefined,
  ): Promise<Reply> {
    try {
      return await this.#send(path, headers, body, signal);
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      if (signal?.aborted || (code !== "ECONNRESET" && code !== "EPIPE")) {
        throw error;
      }
      // A kept connection does not outlive a restart of the agent.
      return await this.#send(path, headers, body, signal);
    }
  }

  #send(
    path: string,
    headers: Record<string, string>,
    body: string | undefined,
    signal: AbortSignal | undefined,
  ): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const request = this.#module.request(this.#url, {
        method: body === undefined ? "GET" : "POST",
        path: this.#url.pathname.replace(/\/+$/, "") + path,
        headers,
        agent: this.#pool,
        timeout: this.#timeoutSeconds * 1000,
        signal,
      });
      request.on("error", reject);
      request.on("timeout", () => request.destroy(new Error("timed out")));
      request.on("response", (response) => {
        const chunks: Buffer[] = [];
        response.on("error", reject);
        response.on("data", (chunk: Buffer) => chunks.push(chunk));
        response.on("end", () => {
          resolve({ status: response.statusCode ?? 0, text: Buffer.concat(chunks).toString() });
        });
      });
      // As bytes, or Node would write the headers in the body's encoding.
      request.end(body === undefined ? undefined : Buffer.from(body));
    });
  }
}
