/** The format vectors that the Python package is tested against too. */

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import fs from "node:fs";
import { env } from "node:process";
import { test } from "node:test";
import { URL } from "node:url";

import { encodeSessionId, folderName } from "../dist/files.js";
import { buildEntry, buildLine, encodePayload, formatTime, sha256 } from "../dist/line.js";

const path = env.KEELMARK_VECTORS ?? new URL("../../tests/vectors/format.json", import.meta.url);
const vectors = JSON.parse(fs.readFileSync(path, "utf8"));

test("each record has the same bytes and the same leaf hash", () => {
  let prev = sha256(encodeSessionId(vectors.session));
  for (const [seq, record] of vectors.records.entries()) {
    const meta = record.meta && `"meta":${record.meta},`;
    const members = meta + encodePayload(Buffer.from(record.payload_hex, "hex"));
    const entry = buildEntry(formatTime(Date.parse(record.time)), record.source, record.kind, record.salt, members);
    const { line, leaf } = buildLine(seq, prev, entry);
    assert.equal(Buffer.from(line).toString(), record.line);
    assert.equal(leaf, record.leaf);
    prev = leaf;
  }
});

test("each session id has the same folder", () => {
  for (const [id, folder] of Object.entries(vectors.folders)) assert.equal(folderName(id), folder);
});
