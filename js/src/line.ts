/** Builds record lines (docs/format.md). */

import { isUtf8 } from "node:buffer";
import { hash, randomBytes } from "node:crypto";

export const MAX_PAYLOAD_BYTES = 90 << 20;
export const MAX_JSON_PARTS = 2_000_000;
export const MAX_JSON_DEPTH = 120;

const SALT_CHARS = 32;
const HEADER_ROOM = 320;
const UNREADABLE_INTEGER = /(?<!\d)\d{4301}/; // Python refuses to parse one this long.

/** A record with no place yet. */
export interface Entry {
  stamp: string;
  body: string;
}

export function sha256(data: string | Uint8Array): string {
  return hash("sha256", data as Buffer, "hex");
}

let salts = "";
let saltsUsed = 0;

export function freshSalt(): string {
  if (saltsUsed === salts.length) {
    salts = randomBytes(4096).toString("hex");
    saltsUsed = 0;
  }
  return salts.slice(saltsUsed, (saltsUsed += SALT_CHARS));
}

let knownSecond = -1;
let secondText = "";

export function formatTime(milliseconds: number): string {
  const second = Math.floor(milliseconds / 1000);
  if (second !== knownSecond) {
    knownSecond = second;
    secondText = new Date(milliseconds).toISOString().slice(0, 20);
  }
  return `${secondText}${String(1000 + Math.floor(milliseconds % 1000)).slice(1)}000Z`;
}

/** `members` is all of the body after the salt and its comma, without the last brace. */
export function buildEntry(time: string, source: string, kind: string, salt: string, members: string): Entry {
  return { stamp: `"time":"${time}","source":"${source}","kind":"${kind}"`, body: `,"salt":"${salt}",${members}}` };
}

export function newEntry(kind: string, members: string, when = Date.now()): Entry {
  return buildEntry(formatTime(when), "sdk", kind, freshSalt(), members);
}

export function gapMembers(kind: string, kept: Buffer): string {
  return `"meta":{"gap":"${kind}"},${encodePayload(kept)}`;
}

const scratch = Buffer.allocUnsafeSlow(64 << 10);

/** The line and its leaf hash. The line's bytes are good only until the next call. */
export function buildLine(seq: number, prev: string, { stamp, body }: Entry): { line: Uint8Array; leaf: string } {
  const fits = HEADER_ROOM + 3 * body.length < scratch.length;
  const buffer = fits ? scratch : Buffer.allocUnsafeSlow(HEADER_ROOM + Buffer.byteLength(body) + 1);
  const end = HEADER_ROOM + buffer.write(body, HEADER_ROOM);
  const digest = sha256(new Uint8Array(buffer.buffer, HEADER_ROOM, end - HEADER_ROOM));
  const leafInput = `\0{"v":1,"seq":${seq},${stamp},"prev":"${prev}","digest":"${digest}"`;
  const start = HEADER_ROOM - leafInput.length;
  buffer.write(leafInput, start, "latin1");
  buffer[end] = 0x0a;
  return { line: new Uint8Array(buffer.buffer, start + 1, end - start), leaf: sha256(leafInput) };
}

/** The body member that holds `payload`: verbatim if it is one line of strict JSON, else as text or base64. */
export function encodePayload(payload: Buffer): string {
  if (isUtf8(payload)) {
    const text = payload.toString();
    if (isStrictJsonLine(text)) return `"json":${text}`;
    const quoted = JSON.stringify(text);
    if (Buffer.byteLength(quoted) <= MAX_PAYLOAD_BYTES) return `"text":${quoted}`;
  }
  return `"base64":"${payload.toString("base64")}"`;
}

export function hasTooManyParts(text: string): boolean {
  return text.length > MAX_JSON_PARTS && count(text, "[") + count(text, "{") + count(text, ",") > MAX_JSON_PARTS;
}

function isStrictJsonLine(text: string): boolean {
  if (text.includes("\n") || text.includes("\r") || text.trim() !== text || hasTooManyParts(text)) return false;
  try {
    JSON.parse(text);
  } catch {
    return false;
  }
  if (text.length > 4300 && UNREADABLE_INTEGER.test(text)) return false;
  return count(text, "[") + count(text, "{") <= MAX_JSON_DEPTH || !isTooDeep(text);
}

function count(text: string, character: string): number {
  let found = 0;
  for (let at = text.indexOf(character); at >= 0; at = text.indexOf(character, at + 1)) found++;
  return found;
}

function isTooDeep(json: string): boolean {
  let depth = 0;
  let quoted = false;
  for (let at = 0; at < json.length && depth <= MAX_JSON_DEPTH; at++) {
    const character = json[at];
    if (character === "\\") at++;
    else if (character === '"') quoted = !quoted;
    else if (!quoted && (character === "[" || character === "{")) depth++;
    else if (!quoted && (character === "]" || character === "}")) depth--;
  }
  return depth > MAX_JSON_DEPTH;
}
