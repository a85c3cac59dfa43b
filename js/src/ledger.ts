/** One session's way to the disk. It never throws. */

import fs from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout } from "node:timers"; // The globals may be a test's fakes.

import { Appender, DamagedTail } from "./appender.js";
import { attempt, errorCode, LIVE_FILE, syncPath } from "./files.js";
import {
  type Entry,
  formatTime,
  gapMembers,
  hasTooManyParts,
  MAX_JSON_PARTS,
  MAX_PAYLOAD_BYTES,
  newEntry,
} from "./line.js";
import { LockTimeout } from "./lock.js";
import { spool } from "./spool.js";
import { describeError } from "./values.js";

const LOCK_PATIENCE_MS = 250; // After that, events wait in the spool instead of the agent waiting.
const SYNC_PAUSE_MS = 100;
const MAX_FLUSHING = 32; // Each takes one of the agent's file descriptors.
const MISSED_CALL =
  "At least one call ran outside every session, and was not recorded. It may have been this session's.";

const flushing: number[] = [];
const unsynced = new Set<Ledger>();
let timerSet = false;
let exitWatched = false;

function syncSoon(ledger: Ledger): void {
  unsynced.add(ledger);
  if (!exitWatched) process.on("exit", () => unsynced.forEach((each) => each.syncAtExit()));
  exitWatched = true;
  if (timerSet) return;
  timerSet = true;
  setTimeout(async () => {
    timerSet = false;
    closeFlushed(0);
    for (const each of [...unsynced]) if (unsynced.has(each)) await each.sync();
  }, SYNC_PAUSE_MS).unref();
}

/** Starts a sync that needs no turn of the event loop. Its callback would, so the file is closed later. */
function flushInBackground(path: string): void {
  closeFlushed(MAX_FLUSHING - 1);
  const file = fs.openSync(path, "r");
  flushing.push(file);
  fs.fsync(file, () => undefined);
}

function closeFlushed(keep: number): void {
  for (const file of flushing.splice(0, flushing.length - keep)) attempt(() => fs.closeSync(file));
}

/** Adds a line to the log that `keelmark status` reads. */
export function noteError(store: string, message: string): void {
  const line = `${formatTime(Date.now())} ${message.replace(/\s+/g, " ")}\n`;
  attempt(() => fs.appendFileSync(join(store, "errors.log"), line, { mode: 0o600 }));
}

export class Ledger {
  readonly folder: string;
  /** Set on closing, so that later records are signed too. */
  afterRecord: (() => void) | undefined;
  readonly #appender: Appender;
  readonly #held: Entry[] = []; // The session's start and config, while they cannot be written.
  #patience = LOCK_PATIENCE_MS;
  #unsyncedSince = 0;
  #foldersSynced = false;
  #warned = false;
  #missedCall = false;
  #lost = 0;
  #lostSince: number | undefined; // The gap's time, so that a timeline has it where the events are missing.
  #cause = "";

  constructor(
    private readonly store: string,
    id: string,
  ) {
    this.#appender = new Appender(store, id);
    this.folder = this.#appender.folder;
  }

  /** True if the record will survive `kill -9`. `members` is `"json":…`, after any `"meta":…,`. */
  record(kind: string, members: string): boolean {
    if (members.length > MAX_JSON_PARTS) {
      if (Buffer.byteLength(members) > MAX_PAYLOAD_BYTES) return this.#recordOversized(Buffer.from(members));
      // Readers refuse JSON with this many values, so it is kept as text.
      if (members.startsWith('"json":') && hasTooManyParts(members)) {
        return this.record(kind, `"text":${JSON.stringify(members.slice(7))}`);
      }
    }
    const now = Date.now();
    const entry = newEntry(kind, members, now);
    const kept = this.#add(entry);
    if (!this.#unsyncedSince) {
      this.#unsyncedSince = now;
      syncSoon(this);
    } else if (now - this.#unsyncedSince > 1.5 * SYNC_PAUSE_MS) {
      this.#unsyncedSince = now; // The agent is too busy to let the timer fire.
      attempt(() => flushInBackground(join(this.folder, LIVE_FILE)));
    }
    this.afterRecord?.();
    return kept;
  }

  /** For a fault in the recorder itself. */
  failed(what: string, error: unknown): void {
    const reason = `The recorder could not record ${what}: ${describeError(error).type}.`;
    this.warnOnce(reason);
    this.record("gap", gapMembers("recorder_error", Buffer.from(reason)));
  }

  /** The gap does not say which call, since that may be another session's business. */
  missedCall(): void {
    if (!this.#missedCall) this.record("gap", gapMembers("unattributed_call", Buffer.from(MISSED_CALL)));
    this.#missedCall = true;
  }

  warnOnce(message: string): void {
    if (this.#warned) return;
    this.#warned = true;
    process.emitWarning(`keelmark: ${message}`, "KeelmarkWarning");
    noteError(this.store, message);
  }

  /** Makes every record so far survive a power cut. */
  async sync(): Promise<void> {
    this.#retry();
    this.#unsyncedSince = 0;
    unsynced.delete(this);
    try {
      for (const path of this.#pathsToSync()) {
        const file = await fs.promises.open(path);
        await file.sync().finally(() => file.close());
      }
      this.#foldersSynced = true;
    } catch (error) {
      if (errorCode(error) !== "ENOENT") this.warnOnce(`cannot sync ${this.folder}: ${describeError(error).message}`);
    }
  }

  syncAtExit(): void {
    this.#retry();
    attempt(() => this.#pathsToSync().forEach(syncPath));
  }

  #pathsToSync(): string[] {
    const folders = this.#foldersSynced ? [] : [this.folder, dirname(this.folder), this.store];
    return [join(this.folder, LIVE_FILE), ...folders];
  }

  #retry(): void {
    if (this.#cause || !this.#patience) this.#add(undefined);
  }

  #recordOversized(members: Buffer): boolean {
    this.warnOnce(`an event is larger than ${MAX_PAYLOAD_BYTES >> 20} MiB, so it is kept in parts`);
    for (let at = 0, step = MAX_PAYLOAD_BYTES / 8; at < members.length; at += step) {
      this.record("gap", gapMembers("oversized_event", members.subarray(at, at + step)));
    }
    return false;
  }

  #add(entry: Entry | undefined): boolean {
    try {
      this.#catchUp();
      this.#write(entry);
    } catch (error) {
      this.#lose(entry, errorCode(error) ?? describeError(error).type);
      return false;
    }
    this.#cause = "";
    return true;
  }

  #catchUp(): void {
    for (; this.#held.length; this.#held.shift()) this.#write(this.#held[0]);
    if (this.#lost) {
      const reason = `${this.#lost} of the session's events could not be written: ${this.#cause}.`;
      this.#write(newEntry("gap", gapMembers("events_lost", Buffer.from(reason)), this.#lostSince));
      this.#lost = 0;
      this.#lostSince = undefined;
    }
    const mark = this.#appender.lossMark;
    if (mark) attempt(() => fs.unlinkSync(mark));
    this.#appender.lossMark = undefined;
  }

  #write(entry: Entry | undefined): void {
    try {
      this.#appender.add(entry, this.#patience);
      this.#patience = LOCK_PATIENCE_MS;
    } catch (error) {
      if (error instanceof DamagedTail) this.warnOnce(`events are waiting beside ${this.folder}: ${error.message}`);
      else if (!(error instanceof LockTimeout)) throw error;
      this.#patience = 0;
      if (entry) spool(this.folder, entry);
    }
  }

  #lose(entry: Entry | undefined, cause: string): void {
    // Later records would mean little without the first two.
    if (entry && /"(session\.start|config)"$/.test(entry.stamp) && this.#held.length < 2) this.#held.push(entry);
    else if (entry) this.#lost += 1;
    if (this.#lost) this.#lostSince ??= Date.now();
    this.#cause = cause;
    this.warnOnce(`cannot write to ${this.folder}: ${this.#cause}. The agent goes on; a gap will be recorded.`);
    // If this process dies before the disk is back, the next writer records the gap.
    if (this.#lost) this.#appender.lossMark ??= attempt(() => spool(this.folder));
  }
}
