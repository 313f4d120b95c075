import { setTimeout } from "node:timers/promises";

/** Ends early, and quietly, once `signal` is aborted. */
export async function sleep(seconds: number, signal?: AbortSignal): Promise<void> {
  await setTimeout(seconds * 1000, undefined, { signal }).catch(() => undefined);
}

/** Seconds on a clock that never goes back. */
export function now(): number {
  return performance.now() / 1000;
}
