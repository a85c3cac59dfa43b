/** Which session a call belongs to, when clients and tools are shared between concurrent work. */

import { AsyncLocalStorage } from "node:async_hooks";

import type { History } from "./history.js";
import type { Ledger } from "./ledger.js";
import { freshSalt } from "./line.js";
import { countStray } from "./strays.js";

/** The part of a session that wrapped clients and tools use. */
export interface SessionState {
  readonly closed: boolean;
  readonly wasEntered: boolean;
  readonly ledger: Ledger;
  readonly history: History;
  readonly openStreams: Set<{ interrupt(): void }>;
  descendsFrom(other: SessionState): boolean;
}

/** Who wrapped a client or a tool: a session, or else a recorder. */
export interface Owner {
  store: string;
  session?: SessionState;
}

export const entered = new AsyncLocalStorage<SessionState[]>();

/**
 * The innermost session whose callback is around the call, or else the one that wrapped what is called.
 * The owner also keeps the call if it is used without a callback, or if its callback encloses an unrelated one.
 */
export function chooseSession({ session: owner }: Owner): SessionState | undefined {
  const around = entered.getStore();
  if (!around || around[around.length - 1] === owner) return owner;
  const innermost = around.findLast((session) => !session.closed) ?? around[around.length - 1];
  if (!owner || owner.closed || innermost.descendsFrom(owner)) return innermost;
  return around.includes(owner) || !owner.wasEntered ? owner : innermost;
}

/** As `chooseSession`, for a call that is about to run. One that has no session is counted. */
export function sessionFor(owner: Owner, what: string): SessionState | undefined {
  const session = chooseSession(owner);
  if (!session) countStray(owner.store, what);
  return session;
}

/** A generator runs in the context of whoever resumes it. This ties it, in place, to `sessions`. */
export function bindGenerator(sessions: SessionState[], generator: Generator | AsyncGenerator): void {
  for (const name of ["next", "return", "throw"] as const) {
    const resume = generator[name].bind(generator) as (value: unknown) => unknown;
    const value = (given: unknown) => entered.run(sessions, resume, given);
    Reflect.defineProperty(generator, name, { value, configurable: true, writable: true });
  }
}

const writer = freshSalt().slice(0, 10);
let calls = 0;

/** Unique among all the processes that write to a session. */
export function newCallId(): string {
  return `${writer}-${++calls}`;
}
