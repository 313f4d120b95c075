/** JSON as the agent takes it. */

export type Json = null | boolean | number | string | Json[] | { [key: string]: Json };

/** A value once it has been through JSON: a `Date` is a string, and nothing is null. */
export type Recorded<T> = unknown extends T
  ? T
  : T extends Json
    ? T
    : T extends { toJSON(): infer Shown }
      ? Shown
      : T extends object
        ? { [Key in keyof T]: Recorded<Exclude<T[Key], undefined>> | Extract<T[Key], undefined> }
        : null;

/** Throws a `TypeError` where `JSON.stringify` would quietly put null or `{}`. */
export function encode(value: unknown): string {
  return JSON.stringify(value ?? null, (_, it: unknown) => {
    if (typeof it === "number" && !Number.isFinite(it)) {
      throw new TypeError(`${it} is not JSON`);
    }
    const tag = Object.prototype.toString.call(it).slice("[object ".length, -1);
    if (/^(Map|Set|Promise|Symbol|Response|ArrayBuffer|\w*(Function|Generator))$/.test(tag)) {
      throw new TypeError(`a value of type ${tag} is not JSON`);
    }
    return it;
  });
}

export function copy<T>(value: T): Recorded<T> {
  return JSON.parse(encode(value));
}

export function byteLength(value: unknown): number {
  return Buffer.byteLength(encode(value));
}
