/**
 * The lock that Node and Python both honour (docs/format/sdk.md).
 *
 * Writers take turns by creating a symbolic link. Version 0.1.0 of this SDK also holds a lease between its turns,
 * which whoever takes a turn must revoke.
 */

import { randomBytes } from "node:crypto";
import fs from "node:fs";

import { attempt, errorCode, readAt } from "./files.js";

const BUSY = 0; // Offsets in the lease file.
const REVOKED = 1;
const HOLDER = 2;
const STALE_ELSEWHERE_MS = 20_000;
const STALE_HERE_MS = 600_000;
const YES = Buffer.from("1");
const sleeper = new Int32Array(new SharedArrayBuffer(4));

export class LockTimeout extends Error {}

let knownPlace: string | undefined;

/** Process ids mean the same to two processes with the same place. */
function place(): string {
  const boot = () => fs.readFileSync("/proc/sys/kernel/random/boot_id", "ascii").slice(0, 8);
  return (knownPlace ??= attempt(() => boot() + fs.readlinkSync("/proc/self/ns/pid").slice(5, -1)) ?? "-");
}

function holderName(): string {
  return `${process.pid} ${place()} ${randomBytes(4).toString("hex")}`;
}

function isRunning(pid: number): boolean {
  try {
    process.kill(pid, 0);
  } catch (error) {
    return errorCode(error) !== "ESRCH";
  }
  return !/\) Z [^)]*$/.test(attempt(() => fs.readFileSync(`/proc/${pid}/stat`, "latin1")) ?? "");
}

function isStale(holder: string, since: number): boolean {
  const [pid, where] = holder.split(" ");
  const age = Math.abs(Date.now() - since);
  if (/^\d{1,9}$/.test(pid) && where === place()) return age > STALE_HERE_MS || !isRunning(Number(pid));
  return age > STALE_ELSEWHERE_MS;
}

/** A copy of the store may have a plain file for the link. It names nobody, and so goes stale. */
function holderOf(path: string): string | undefined {
  return attempt(() => attempt(() => fs.readlinkSync(path), "EINVAL") ?? "", "ENOENT");
}

function takeTurn(path: string, wait: () => void): void {
  while (!attempt(() => (fs.symlinkSync(holderName(), path), true), "EEXIST")) {
    const holder = holderOf(path);
    const since = fs.lstatSync(path, { throwIfNoEntry: false })?.mtimeMs;
    if (holder === undefined || since === undefined) continue;
    if (!isStale(holder, since)) {
      wait();
      continue;
    }
    takeTurn(`${path}.break`, wait); // Or a second breaker could remove the first one's new link.
    try {
      if (holderOf(path) === holder) fs.unlinkSync(path);
    } finally {
      fs.unlinkSync(`${path}.break`);
    }
  }
}

function revokeLease(path: string, wait: () => void): void {
  const lease = attempt(() => fs.openSync(path, "r+"), "ENOENT");
  if (lease === undefined) return;
  try {
    for (;;) {
      const state = readAt(lease, 0, 128).toString("latin1");
      const [busy, revoked] = [state[BUSY] === "1", state[REVOKED] === "1"];
      const abandoned = busy && isStale(state.slice(HOLDER), fs.fstatSync(lease).mtimeMs);
      // Only once, and after reading the file's age, which writing resets.
      if (!revoked) fs.writeSync(lease, YES, 0, 1, REVOKED);
      if (abandoned || (revoked && !busy)) break;
      if (revoked) wait();
    }
    fs.unlinkSync(path);
  } finally {
    fs.closeSync(lease);
  }
}

/** Runs `action` with every other writer shut out. Throws LockTimeout if that takes longer than `patience` ms. */
export function withTurn(folder: string, patience: number, action: () => void): void {
  let waited = 0; // Counted, because an agent's tests may have stopped the clock.
  const wait = () => {
    if (waited >= patience) throw new LockTimeout("another keelmark process holds the session's lock");
    const pause = Math.min(waited + 0.1, 5);
    Atomics.wait(sleeper, 0, 0, pause);
    waited += pause;
  };
  takeTurn(`${folder}/lock.turn`, wait);
  try {
    if (fs.existsSync(`${folder}/lock.lease`)) revokeLease(`${folder}/lock.lease`, wait);
    action();
  } finally {
    fs.unlinkSync(`${folder}/lock.turn`);
  }
}
