/** Which session a call belongs to, when clients and tools are shared between concurrent work. */

import { AsyncLocalStorage } from "node:async_hooks";

import { freshSalt } from "./line.js";
import type { Owner, Session } from "./session.js";
import { countStray } from "./strays.js";

export const entered = new AsyncLocalStorage<Session[]>();

/**
 * The innermost session whose callback is around the call, or else the one that wrapped what is called.
 * The owner also keeps the call if it is used without a callback, or if its callback encloses an unrelated one.
 */
export function chooseSession({ session: owner }: Owner): Session | undefined {
  const around = entered.getStore();
  if (!around || around[around.length - 1] === owner) return owner;
  const innermost = around.findLast((session) => !session.closed) ?? around[around.length - 1];
  if (!owner || owner.closed || innermost.descendsFrom(owner)) return innermost;
  return around.includes(owner) || !owner.wasEntered ? owner : innermost;
}

/** As `chooseSession`, for a call that is about to run. One that has no session is counted. */
export function sessionFor(owner: Owner, what: string): Session | undefined {
  const session = chooseSession(owner);
  if (!session) countStray(owner.store, what);
  return session;
}

/** A generator runs in the context of whoever resumes it. This ties it, in place, to `sessions`. */
export function bindGenerator(sessions: Session[], generator: Generator | AsyncGenerator): void {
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
