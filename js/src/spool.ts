/** Holds events beside a ledger that cannot take them now, until the next writer can (docs/format/sdk.md). */

import { isUtf8 } from "node:buffer";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";

import { attempt } from "./files.js";
import { type Entry, gapMembers, MAX_PAYLOAD_BYTES, newEntry } from "./line.js";

const SPOOL_PREFIX = "spool-";
const SPOOL_NAME_CHARS = 35;

/** A longer name is a copy that some other program made. */
export function isSpooled(name: string): boolean {
  return name.startsWith(SPOOL_PREFIX) && name.length <= SPOOL_NAME_CHARS;
}

const WORD = "[a-z][a-z0-9.-]{0,31}";
const OPENING = new RegExp(
  `^("time":"\\d{4}-\\d\\d-\\d\\dT\\d\\d:\\d\\d:\\d\\d\\.\\d{6}Z","source":"${WORD}","kind":"${WORD}")\n` +
    '(?=,"salt":"[0-9a-f]{32}","(?:meta":\\{|(?:json|text|base64)":\\S))',
);

let lastTime = 0n;

/** Without an entry, leaves an empty file, which becomes a gap record. Returns the path. */
export function spool(folder: string, entry?: Entry): string {
  const now = BigInt(Math.floor(Date.now())) * 1_000_000n;
  lastTime = now > lastTime ? now : lastTime + 1n;
  const name = `${SPOOL_PREFIX}${String(lastTime).padStart(20, "0")}-${randomBytes(4).toString("hex")}`;
  const draft = join(folder, `.${name}.tmp`);
  try {
    fs.writeFileSync(draft, entry ? `${entry.stamp}\n${entry.body}` : "", { mode: 0o600 });
    fs.renameSync(draft, join(folder, name));
  } finally {
    fs.rmSync(draft, { force: true });
  }
  return join(folder, name);
}

/** The file's event, or a gap in its place. Nothing if its writer has taken it back. */
export function readSpooled(folder: string, name: string): Entry | undefined {
  const content = attempt(() => fs.readFileSync(join(folder, name)), "ENOENT", "EISDIR");
  if (!content) return undefined;
  const milliseconds = /^spool-(\d{14})\d{6}-/.exec(name)?.[1];
  return (
    parseEntry(content) ??
    newEntry("gap", gapMembers("lost_event", content.subarray(0, MAX_PAYLOAD_BYTES)), Number(milliseconds) || undefined)
  );
}

/** A power cut can leave a file cut short. Linked on as it is, it would read as tampering. */
function parseEntry(content: Buffer): Entry | undefined {
  const text = isUtf8(content) ? content.toString() : "";
  const opening = OPENING.exec(text);
  if (!opening) return undefined;
  const body = text.slice(opening[0].length);
  const members = attempt(() => JSON.parse(`{${body.slice(1)}`)) ?? {};
  const form = /^salt,(?:meta,)?(json|text|base64)$/.exec(Object.keys(members).join())?.[1];
  const hasPayload = form === "json" || (form && typeof members[form] === "string");
  const isWhole = hasPayload && body.endsWith("}") && !body.includes("\n");
  return isWhole ? { stamp: opening[1], body } : undefined;
}
