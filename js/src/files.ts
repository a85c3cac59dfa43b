/** Where things are in a store (docs/format.md), and small file operations. */

import fs from "node:fs";
import { dirname, join } from "node:path";

import { sha256 } from "./line.js";

export const LIVE_FILE = "ledger.jsonl";

export function errorCode(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

/** Runs `action`, and gives undefined if it fails with one of `codes` or, with none listed, in any way. */
export function attempt<T>(action: () => T, ...codes: string[]): T | undefined {
  try {
    return action();
  } catch (error) {
    if (codes.length && !codes.includes(errorCode(error) ?? "")) throw error;
    return undefined;
  }
}

export function encodeSessionId(id: string): Buffer {
  return Buffer.from(id.replace(/\p{Surrogate}/gu, (lone) => `\\u${lone.charCodeAt(0).toString(16)}`));
}

export function folderName(id: string): string {
  return /^[a-z0-9_-]{1,100}$/.test(id) ? id : `@${sha256(encodeSessionId(id))}`;
}

export function syncPath(path: string): void {
  const file = fs.openSync(path, "r");
  try {
    fs.fsyncSync(file);
  } finally {
    fs.closeSync(file);
  }
}

/** Node's own `recursive` reports a read-only disk as ENOENT. */
export function makeFolders(path: string): void {
  if (fs.existsSync(path)) return;
  makeFolders(dirname(path));
  attempt(() => fs.mkdirSync(path, 0o700), "EEXIST");
}

/** The folder appears with its lock file already marked, so that no Python writer can miss the mark. */
export function createSessionFolder(store: string, folder: string, id: string): void {
  makeFolders(dirname(folder));
  const draft = fs.mkdtempSync(join(store, ".session-"));
  try {
    fs.writeFileSync(join(draft, "lock"), "node\n", { mode: 0o600 });
    if (folderName(id) !== id) fs.writeFileSync(join(draft, "id"), encodeSessionId(id), { mode: 0o600, flush: true });
    attempt(() => fs.renameSync(draft, folder), "ENOTEMPTY", "EEXIST"); // Another writer was first.
  } finally {
    fs.rmSync(draft, { recursive: true, force: true });
  }
}

/** False for a session that lacks Node's mark. Its writers use a lock that Node cannot take. */
export function isOpenToNode(folder: string): boolean {
  const names = attempt(() => fs.readdirSync(folder)) ?? [];
  return !names.length || Boolean(attempt(() => fs.statSync(join(folder, "lock")).size));
}

export function readAt(file: number, start: number, length: number): Buffer {
  const buffer = Buffer.alloc(length);
  return buffer.subarray(0, fs.readSync(file, buffer, 0, length, start));
}

export function writeAt(file: number, data: Uint8Array, start: number): void {
  for (let done = 0; done < data.length;) done += fs.writeSync(file, data, done, data.length - done, start + done);
}

/** The offset just past the last newline before `end`, or 0. */
export function afterLastNewline(file: number, end: number): number {
  for (let step = 8192; end > 0; step = Math.min(step * 4, 1 << 22)) {
    const start = Math.max(0, end - step);
    const found = readAt(file, start, end - start).lastIndexOf(0x0a);
    if (found >= 0) return start + found + 1;
    end = start;
  }
  return 0;
}
