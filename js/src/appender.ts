/** Appends records to a session's ledger, beside any other writers in Node or Python. */

import fs from "node:fs";
import { join } from "node:path";

import * as files from "./files.js";
import { buildLine, type Entry, gapMembers, newEntry, sha256 } from "./line.js";
import { withTurn } from "./lock.js";
import { isSpooled, readSpooled } from "./spool.js";

const HEADER = /^\{"v":1,"seq":(\d+),.*?,"digest":"[0-9a-f]{64}"/;
const OPENING_BYTES = 512; // Holds any header, and the salt after it.
const SALT_END = ',"salt":"'.length + 32;
const KEPT_FRAGMENT_BYTES = 64 << 20;

/** The ledger does not end in a record that a new one could follow. */
export class DamagedTail extends Error {}

export class Appender {
  readonly folder: string;
  /** The path of a spool file that this writer will account for itself. */
  lossMark: string | undefined;
  #file = -1;
  #seq = 0;
  #prev = "";
  #end = 0;

  constructor(
    private readonly store: string,
    private readonly id: string,
  ) {
    this.folder = join(store, "sessions", files.folderName(id));
  }

  /** On return the record survives `kill -9`. Without one, this only takes in the spool. */
  add(entry: Entry | undefined, patience: number): void {
    if (!fs.existsSync(`${this.folder}/lock`)) files.createSessionFolder(this.store, this.folder, this.id);
    withTurn(this.folder, patience, () => {
      if (!fs.statSync(`${this.folder}/lock`).size) throw new DamagedTail("a Python writer began the session");
      // Opened during the turn, because rotation and erasure replace the file.
      this.#file = fs.openSync(join(this.folder, files.LIVE_FILE), fs.constants.O_RDWR | fs.constants.O_CREAT, 0o600);
      try {
        const names = fs.readdirSync(this.folder).sort();
        const lastOpening = this.#findTail(names);
        for (const name of names) {
          if (isSpooled(name) && !this.lossMark?.endsWith(name)) this.#takeIn(name, lastOpening);
        }
        if (entry) this.#write(entry);
      } finally {
        files.attempt(() => fs.closeSync(this.#file));
      }
    });
  }

  /** Returns the opening bytes of the last whole record. */
  #findTail(names: string[]): string {
    const size = fs.fstatSync(this.#file).size;
    let opening = "";
    this.#end = files.afterLastNewline(this.#file, size);
    if (this.#end) {
      const start = files.afterLastNewline(this.#file, this.#end - 1);
      opening = files.readAt(this.#file, start, Math.min(OPENING_BYTES, this.#end - start)).toString("latin1");
      const header = HEADER.exec(opening);
      if (!header) throw new DamagedTail("its last record is damaged; run `keelmark repair`");
      [this.#seq, this.#prev] = [Number(header[1]) + 1, sha256(`\0${header[0]}`)];
    } else if (names.some((name) => name.endsWith(".jsonl.zst"))) {
      throw new DamagedTail("its live file is gone; run `keelmark repair`");
    } else {
      [this.#seq, this.#prev] = [0, sha256(files.encodeSessionId(this.id))];
    }
    if (this.#end < size) this.#keepTornLine(size);
    return opening;
  }

  #keepTornLine(size: number): void {
    const fragment = files.readAt(this.#file, this.#end, Math.min(size - this.#end, KEPT_FRAGMENT_BYTES));
    const gap = newEntry("gap", gapMembers("torn_write", fragment));
    // Claim the space first, so that a full disk cannot spoil the torn bytes.
    const missing = this.#end + buildLine(this.#seq, this.#prev, gap).line.length - size;
    this.#writeOrUndo(Buffer.alloc(Math.max(missing, 0), " "), size);
    this.#write(gap);
    fs.ftruncateSync(this.#file, this.#end);
  }

  #takeIn(name: string, lastOpening: string): void {
    const entry = readSpooled(this.folder, name);
    if (!entry) return;
    if (!lastOpening.includes(entry.body.slice(0, SALT_END))) this.#write(entry); // Else its writer died here.
    fs.fsyncSync(this.#file);
    fs.rmSync(join(this.folder, name), { force: true });
  }

  #write(entry: Entry): void {
    const { line, leaf } = buildLine(this.#seq, this.#prev, entry);
    this.#writeOrUndo(line, this.#end);
    this.#seq += 1;
    this.#prev = leaf;
    this.#end += line.length;
  }

  #writeOrUndo(data: Uint8Array, start: number): void {
    try {
      files.writeAt(this.#file, data, start);
    } catch (error) {
      fs.ftruncateSync(this.#file, start);
      throw error;
    }
  }
}
