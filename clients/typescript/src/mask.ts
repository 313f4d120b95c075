/** Takes credentials out of an error's text, before it is logged or reported. */

import { unescape as percentDecode } from "node:querystring";
import { inspect } from "node:util";

const MASK = "***";
// A shorter value, or a switch, would be found in text that does not quote it.
const SHORTEST_SECRET = 4;
const SWITCHES = ["true", "false", "none"];
const SECRET_NAME = /SECRET|PASSW|PASSPHRASE|CREDENTIAL|(TOKEN|KEY|PASS|AUTH|DSN|_PWD|_PW)S?(_|$)/i;
const PLACE_NAME = /_(FILE|PATH|DIR|SOCK)$/i;
// Up to the last `@`, since a password may hold one, or a `/`.
const USER_INFO = /:\/\/(?:[^\s/?#@:]{0,256}:(\S{0,4096})|[^\s/?#]{1,4096})@/;
const PARAMETER =
  /((?:[?&;][\w.-]{0,64}(?:key|token|secret|pass|pwd|auth|authorization|credential|sig|signature)|passw(?:or)?d)=)(?:'[^']*'|"[^"]*"|[^\s&'"]+)/gi;

export function mask(text: string): string {
  // The longest first, since one may hold another.
  const longestFirst = secrets().sort((a, b) => b.length - a.length);
  return longestFirst
    .reduce((masked, secret) => masked.replaceAll(secret, MASK), text)
    .replace(new RegExp(USER_INFO, "g"), `://${MASK}@`)
    .replace(PARAMETER, `$1${MASK}`);
}

/** The environment's secrets, in each form that a message may quote them in. */
function secrets(): string[] {
  const values: string[] = [];
  for (const [name, value = ""] of Object.entries(process.env)) {
    if (SECRET_NAME.test(name) && !PLACE_NAME.test(name)) {
      values.push(value.trim());
    }
    const password = USER_INFO.exec(value)?.[1];
    if (password) {
      values.push(password, percentDecode(password));
    }
  }
  return values
    .filter((value) => value.length >= SHORTEST_SECRET && !SWITCHES.includes(value.toLowerCase()))
    .flatMap(forms);
}

function forms(value: string): string[] {
  const json = JSON.stringify(value).slice(1, -1);
  const hex = (it: string) => it.charCodeAt(0).toString(16).padStart(4, "0");
  return [
    value,
    json,
    json.replace(/[\u0080-\uffff]/g, (it) => `\\u${hex(it)}`),
    inspect(value, { breakLength: Infinity, maxStringLength: null }).slice(1, -1),
    encodeURI(value),
    encodeURIComponent(value),
    String(new URLSearchParams({ "": value })).slice(1),
  ];
}
