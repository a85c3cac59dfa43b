/** Which session a call belongs to, when clients and tools are shared between concurrent work. */

import { AsyncLocalStorage } from "node:async_hooks";

import { freshSalt } from "./line.js";
import type { Session } from "./session.js";

export const entered = new AsyncLocalStorage<Session[]>();

/**
 * The innermost session whose callback is around the call, or else the one that wrapped what is called.
 * The owner also keeps the call if it is used without a callback, or if its callback encloses an unrelated one.
 */
export function chooseSession(owner: Session | undefined): Session | undefined {
  const around = entered.getStore();
  if (!around || around[around.length - 1] === owner) return owner;
  const innermost = around.findLast((session) => !session.closed) ?? around[around.length - 1];
  if (!owner || owner.closed || innermost.descendsFrom(owner)) return innermost;
  return around.includes(owner) || !owner.wasEntered ? owner : innermost;
}

const writer = freshSalt().slice(0, 10);
let calls = 0;

/** Unique among all the processes that write to a session. */
export function newCallId(): string {
  return `${writer}-${++calls}`;
}
