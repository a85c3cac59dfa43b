/** Owns up to the calls that ran outside every session, and so were not recorded. */

import { attempt, makeFolders } from "./files.js";
import { type Ledger, noteError } from "./ledger.js";

const NOTE_PAUSE_MS = 60_000; // Between lines in a store's error log.
const MAX_SUSPECTS = 10_000; // A program may never close its sessions.
const ADVICE = "Make such calls inside a session, or pass the function or generator that makes them to its bind().";

/** The ledgers of the sessions that such a call may belong to, and that have no gap for one yet. */
const suspects = new Set<Ledger>();
const dropped = new FinalizationRegistry<Ledger>(acquit);
const stores = new Map<string, { unnoted: number; noteAt: number; last: string }>();

/** Until `acquit` or, with `work`, for as long as anyone could still run that. */
export function suspect(ledger: Ledger, work?: object): void {
  if (suspects.size >= MAX_SUSPECTS) acquit(suspects.values().next().value as Ledger);
  suspects.add(ledger);
  if (work) dropped.register(work, ledger);
}

export function acquit(ledger: Ledger): void {
  suspects.delete(ledger);
}

export function countStray(store: string, what: string): void {
  for (const ledger of suspects) ledger.missedCall();
  suspects.clear();
  const tally = stores.get(store) ?? { unnoted: 0, noteAt: 0, last: "" };
  if (!stores.size) process.on("exit", () => stores.forEach((_, each) => note(each)));
  if (!stores.has(store)) {
    const message = `keelmark: ${what} ran outside every session, and was not recorded. ${ADVICE}`;
    process.emitWarning(message, "KeelmarkWarning");
  }
  stores.set(store, { ...tally, unnoted: tally.unnoted + 1, last: what });
  if (Date.now() >= tally.noteAt) note(store);
}

function note(store: string): void {
  const tally = stores.get(store);
  if (!tally?.unnoted) return;
  const calls = tally.unnoted === 1 ? tally.last : `${tally.unnoted} more calls, such as ${tally.last},`;
  stores.set(store, { ...tally, unnoted: 0, noteAt: Date.now() + NOTE_PAUSE_MS });
  attempt(() => makeFolders(store));
  noteError(store, `${calls} ran outside every session of the SDK, and went unrecorded. ${ADVICE}`);
}
