/** Leaves out of a model request the whole values that an earlier one holds (docs/format/sdk.md). */

const MAX_BASES = 16; // Conversations that one session can interleave without storing their history again.
const MAX_BASE_BYTES = 32 << 20;
const MIN_REPEAT_BYTES = 128; // A shorter setting, or last message, is stored again.
const MAX_REPEATS = 10_000; // Their list must fit in a record's `meta`.
const MAX_SEARCHES = 16; // For messages that are not where they were.
const ZERO = Buffer.from("0");
const [QUOTE, BACKSLASH, COMMA, COLON, OPEN_LIST, CLOSE_LIST, OPEN, CLOSE] = Buffer.from('"\\,:[]{}');

type Copy = [at: number, source: number, length: number];

/** A request body, and where its values are. */
export class Request {
  readonly values = new Map<string, [number, number]>();
  readonly repeats: Copy[] = [];
  starts: number[] = []; // Of each message.
  ends: number[] = [];
  base = "";
  replaces = ""; // The base, if all its messages are here too.
  readonly opening: string;

  constructor(
    readonly call: string,
    readonly bytes: Buffer,
  ) {
    this.opening = bytes.toString("latin1", 0, 256);
  }

  /** Throws unless the body is a JSON object. What repeats is compared, and never scanned. */
  compare(base: Request): void {
    const { bytes } = this;
    let at = this.#skipSpace(0);
    for (let expected = OPEN; bytes[at] === expected; expected = COMMA) {
      const nameEnd = this.#valueEnd((at = this.#skipSpace(at + 1)));
      const name = bytes.toString("latin1", at, nameEnd);
      if (bytes[(at = this.#skipSpace(nameEnd))] !== COLON) throw new SyntaxError("not a JSON object");
      const start = this.#skipSpace(at + 1);
      const first = this.#skipSpace(start + 1);
      const isList = (name === '"messages"' || name === '"input"') && !this.starts.length;
      if (isList && bytes[start] === OPEN_LIST && bytes[first] === OPEN) {
        at = this.#compareMessages(base, first);
      } else {
        const [low, high] = base.values.get(name) ?? [0, 0];
        const closed = [QUOTE, OPEN_LIST, OPEN].includes(base.bytes[low]);
        const repeated = high - low >= MIN_REPEAT_BYTES && closed && this.#holds(start, base, low, high);
        if (repeated) this.repeats.push([start, low, high - low]);
        at = repeated ? start + high - low : this.#valueEnd(start);
        this.values.set(name, [start, at]);
      }
      at = this.#skipSpace(at);
    }
    if (bytes[at] !== CLOSE || this.#skipSpace(at + 1) < bytes.length) throw new SyntaxError("not a JSON object");
    if (this.repeats.length > MAX_REPEATS) throw new RangeError("too many pieces");
    this.base = base.call;
  }

  /** The payload, and its `copy` list. */
  stored(): [Buffer, Copy[]] {
    const pieces: Buffer[] = [];
    let [done, size] = [0, 0];
    const copies = this.repeats.map(([at, source, length]): Copy => {
      pieces.push(this.bytes.subarray(done, at), ZERO);
      [size, done] = [size + at - done + 1, at + length];
      return [size - 1, source, length];
    });
    return [Buffer.concat([...pieces, this.bytes.subarray(done)]), copies];
  }

  /** How far the two agree from their start, in blocks of 256 bytes. */
  sharedBlocks(other: Request): number {
    let [low, high] = [0, Math.min(this.bytes.length, other.bytes.length) >> 8];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (this.#holds(low << 8, other, low << 8, middle << 8)) low = middle;
      else high = middle - 1;
    }
    return low;
  }

  /** Each of the base's messages is used at most once and in order, so one that is said again is stored again. */
  #compareMessages(base: Request, at: number): number {
    for (let index = 0, searches = MAX_SEARCHES; ;) {
      const count = this.#runLength(base, index, at);
      const end = count ? this.#repeat(base, index, count, at) : this.#valueEnd(at);
      index += count;
      if (!count) {
        if (index < base.starts.length && searches) {
          const place = base.starts.indexOf(base.bytes.indexOf(this.bytes.subarray(at, end), base.starts[index]));
          if (place >= 0 && base.ends[place] - base.starts[place] === end - at) {
            index = place;
            continue;
          }
          searches -= 1;
        }
        this.starts.push(at);
        this.ends.push(end);
      }
      const after = this.#skipSpace(end);
      if (this.bytes[after] === CLOSE_LIST) {
        if (count && end - this.starts[this.starts.length - 1] < MIN_REPEAT_BYTES) this.#keepLastMessage(count);
        return after + 1;
      }
      at = this.#skipSpace(after + 1);
      if (this.bytes[after] !== COMMA || this.bytes[at] !== OPEN) throw new SyntaxError("not a list of messages");
    }
  }

  /** How many of the base's messages, from `index` on, are at `at`. */
  #runLength(base: Request, index: number, at: number): number {
    const start = base.starts[index];
    let [low, high, done] = [index, base.starts.length, start];
    for (let middle = high; low < high; middle = (low + high + 1) >> 1) {
      const end = base.ends[middle - 1];
      if (this.#holds(at + done - start, base, done, end)) [low, done] = [middle, end];
      else high = middle - 1;
    }
    return low - index;
  }

  #repeat(base: Request, index: number, count: number, at: number): number {
    if (count === base.starts.length) this.replaces = base.call;
    const shift = at - base.starts[index];
    for (let each = index; each < index + count; each++) {
      this.starts.push(base.starts[each] + shift);
      this.ends.push(base.ends[each] + shift);
    }
    const end = this.ends[this.ends.length - 1];
    this.repeats.push([at, at - shift, end - at]);
    return end;
  }

  /** Where the server keeps the history, a second "yes" looks just like the first. */
  #keepLastMessage(count: number): void {
    const last = this.repeats[this.repeats.length - 1];
    if (count > 1) last[2] = this.ends[this.ends.length - 2] - last[0];
    else this.repeats.pop();
  }

  #holds(at: number, other: Request, low: number, high: number): boolean {
    const end = at + high - low;
    return end <= this.bytes.length && this.bytes.compare(other.bytes, low, high, at, end) === 0;
  }

  #skipSpace(at: number): number {
    while (this.bytes[at] <= 0x20) at++;
    return at;
  }

  #valueEnd(at: number): number {
    const { bytes } = this;
    for (let depth = 0; at < bytes.length; at++) {
      const byte = bytes[at];
      if (byte === QUOTE) at = this.#closingQuote(at);
      else if (byte === OPEN || byte === OPEN_LIST) depth++;
      else if (!depth && (byte === COMMA || byte === CLOSE || byte <= 0x20)) return at;
      else if (byte === CLOSE || byte === CLOSE_LIST) depth--;
      else continue;
      if (!depth) return at + 1;
    }
    throw new SyntaxError("a value does not end");
  }

  #closingQuote(at: number): number {
    while ((at = this.bytes.indexOf(QUOTE, at + 1)) >= 0) {
      let escapes = 0;
      while (this.bytes[at - escapes - 1] === BACKSLASH) escapes++;
      if (escapes % 2 === 0) return at;
    }
    throw new SyntaxError("a string does not end");
  }
}

const NOTHING = new Request("", Buffer.alloc(0));

/** A session's latest requests, newest first. */
export class History {
  #bases: Request[] = [];

  shorten(call: string, body: Buffer): Request {
    const request = new Request(call, body);
    const alike = this.#bases.filter((base) => base.opening === request.opening);
    const shared = alike.length > 1 ? alike.map((base) => request.sharedBlocks(base)) : [0];
    try {
      request.compare(alike[shared.indexOf(Math.max(...shared))] ?? this.#bases[0] ?? NOTHING);
      return request;
    } catch {
      return new Request(call, body);
    }
  }

  /** Call this once the request is in the ledger. */
  remember(request: Request): void {
    if (!request.values.size && !request.starts.length) return;
    let size = request.bytes.length;
    const isWorthKeeping = (base: Request) =>
      (size += base.bytes.length) <= MAX_BASE_BYTES && base.call !== request.replaces;
    this.#bases = [request, ...this.#bases.slice(0, MAX_BASES - 1).filter(isWorthKeeping)];
  }
}
