/**
 * The lock that Node and Python both honour (docs/format/sdk.md).
 *
 * Writers take turns by creating a symbolic link. That is too slow for every record, so a writer leaves
 * its turn with a lease, which is good until anyone else takes a turn.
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
const NO = Buffer.from("0");
const flag = Buffer.alloc(1);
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

export class SessionLock {
  #lease = -1;

  constructor(private readonly folder: string) {}

  /** Runs `action` with every other writer shut out. Throws LockTimeout if that takes longer than `patience` ms. */
  withTurn(patience: number, action: () => void): void {
    let waited = 0; // Counted, because an agent's tests may have stopped the clock.
    const wait = () => {
      if (waited >= patience) throw new LockTimeout("another keelmark process holds the session's lock");
      const pause = Math.min(waited + 0.1, 5);
      Atomics.wait(sleeper, 0, 0, pause);
      waited += pause;
    };
    takeTurn(`${this.folder}/lock.turn`, wait);
    try {
      revokeLease(`${this.folder}/lock.lease`, wait);
      action();
    } finally {
      fs.unlinkSync(`${this.folder}/lock.turn`);
    }
  }

  /** During a turn. Without a lease, every record just takes a turn. */
  takeLease(): void {
    try {
      this.#lease = fs.openSync(`${this.folder}/lock.lease`, "wx+", 0o600);
      fs.writeSync(this.#lease, `00${holderName()}`);
    } catch {
      this.dropLease();
    }
  }

  hasLease(): boolean {
    return this.#lease >= 0 && fs.readSync(this.#lease, flag, 0, 1, REVOKED) === 1 && flag[0] === NO[0];
  }

  /** If true, nobody has touched the ledger since our turn, and nobody will until `leave`. */
  enter(): boolean {
    if (this.#lease < 0) return false;
    fs.writeSync(this.#lease, YES, 0, 1, BUSY);
    if (this.hasLease()) return true;
    this.leave();
    return false;
  }

  leave(): void {
    fs.writeSync(this.#lease, NO, 0, 1, BUSY);
  }

  dropLease(): void {
    if (this.#lease < 0) return;
    attempt(() => this.leave());
    attempt(() => fs.closeSync(this.#lease));
    this.#lease = -1;
  }
}
