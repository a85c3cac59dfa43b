/** Watches every way of reading a response's body, on the response itself: a copy would lose its type and its URL. */

import type { Exchange } from "./exchange.js";

const CARRIAGE_RETURN = 13;
const decoder = new TextDecoder();

export function watchResponse(response: Response, exchange: Exchange, signal: AbortSignal | null | undefined): void {
  exchange.meta.status = response.status;
  if (exchange.meta.body || !response.body) return exchange.finish();
  const type = response.headers.get("content-type") ?? "";
  const lastEvent = type.includes("event-stream")
    ? lastSentEvent
    : type.includes("eventstream")
      ? lastFrame
      : undefined;
  if (lastEvent) exchange.meta.stream = true;
  exchange.stayOpen();

  const prototype = Object.getPrototypeOf(response);
  const source = (): ReadableStream<Uint8Array> => Reflect.get(prototype, "body", response);
  const readAll = response.arrayBuffer;
  const arrayBuffer = async () => {
    try {
      const whole = await readAll.call(response);
      exchange.chunks.push(new Uint8Array(whole));
      exchange.finish();
      return whole;
    } catch (error) {
      exchange.finish({ cut: "closed", error });
      throw error;
    }
  };
  let body: ReadableStream<Uint8Array> | undefined;
  const method = (value: () => Promise<unknown>) => ({ value, configurable: true, writable: true });
  Object.defineProperties(response, {
    body: { get: () => (body ??= tap(source, exchange, lastEvent, signal)), configurable: true },
    arrayBuffer: method(arrayBuffer),
    bytes: method(async () => new Uint8Array(await arrayBuffer())),
    blob: method(async () => new Blob([await arrayBuffer()], { type })),
    text: method(async () => decoder.decode(await arrayBuffer())),
    json: method(async () => JSON.parse(decoder.decode(await arrayBuffer()))),
  });
}

/** Where the last of several server-sent events starts, or 0. */
function lastSentEvent(bytes: Buffer): number {
  const blank = bytes.at(-2) === CARRIAGE_RETURN ? "\n\r\n" : "\n\n";
  const found = bytes.subarray(0, -2).lastIndexOf(blank);
  return found < 0 ? 0 : found + blank.length;
}

/** The same for Bedrock's frames, each of which starts with its length. */
function lastFrame(bytes: Buffer): number {
  for (let at = 0, length = 1; length && at + 4 <= bytes.length; at += length) {
    length = bytes.readUInt32BE(at);
    if (at + length === bytes.length) return at;
  }
  return 0;
}

/** Passes a response's bytes on as they are asked for, and keeps them. */
function tap(
  source: () => ReadableStream<Uint8Array>,
  exchange: Exchange,
  lastEvent: ((bytes: Buffer) => number) | undefined,
  signal: AbortSignal | null | undefined,
): ReadableStream<Uint8Array> {
  let chunks: AsyncIterator<Uint8Array> | undefined;
  let reader: ReadableStreamDefaultReader<Uint8Array> | undefined;
  let held: Uint8Array | undefined;
  const read = () => {
    if ("getReader" in source()) return (reader ??= source().getReader()).read();
    return (chunks ??= source()[Symbol.asyncIterator]()).next(); // A custom fetch may give a Node stream.
  };
  signal?.addEventListener("abort", () => exchange.finish({ cut: "closed" }), { once: true });
  return new ReadableStream<Uint8Array>(
    {
      async pull(controller) {
        let piece = held;
        held = undefined;
        try {
          piece ??= (await read()).value as Uint8Array | undefined;
        } catch (error) {
          exchange.finish({ cut: "closed", error });
          throw error;
        }
        if (!piece) {
          exchange.finish();
          return controller.close();
        }
        // The last event goes by itself. A caller that leaves early never asks for it, even if all came at once.
        const cut = lastEvent?.(Buffer.from(piece.buffer, piece.byteOffset, piece.length));
        if (cut) [piece, held] = [piece.subarray(0, cut), piece.subarray(cut)];
        exchange.chunks.push(piece);
        controller.enqueue(piece);
      },
      async cancel(reason) {
        exchange.finish({ cut: "closed" });
        await (chunks ? chunks.return?.() : (reader ?? source()).cancel?.(reason));
      },
    },
    { highWaterMark: 0 },
  );
}
