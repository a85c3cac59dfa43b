/** Records an OpenAI or Anthropic client where it hands each attempt to `fetch`. */

import { chooseSession } from "./context.js";
import { Exchange } from "./exchange.js";
import { attempt } from "./files.js";
import type { Session } from "./session.js";

type Fetch = typeof fetch;
type Target = Parameters<Fetch>[0];
interface Client {
  fetch: Fetch;
  withOptions(options: { fetch: Fetch }): unknown;
}

// Other endpoints move files or mint keys, so only the fact of a call to them is recorded.
const MODEL_PATH = new RegExp(
  "/(completions|embeddings|moderations|messages|complete|responses(/[^/]+)?|invoke(-with-response-stream)?)/?$" +
    "|:(rawPredict|streamRawPredict)$",
);
const CREDENTIAL_HEADER = /auth|key|token|secret|cookie/;

const innerFetches = new WeakMap<Fetch, Fetch>();
const decoder = new TextDecoder();

/** Returns a copy that belongs to `owner`. The original records too, but only inside a session's callback. */
export function wrapClient<T>(given: T, owner: Session | undefined): T {
  const client = given as Client | undefined;
  if (typeof client?.fetch !== "function" || typeof client.withOptions !== "function") {
    throw new TypeError("wrap() takes an OpenAI or Anthropic client");
  }
  const inner = innerFetches.get(client.fetch) ?? client.fetch;
  if (client.fetch === inner) client.fetch = recordingFetch(inner, undefined);
  return owner ? (client.withOptions({ fetch: recordingFetch(inner, owner) }) as T) : given;
}

function recordingFetch(inner: Fetch, owner: Session | undefined): Fetch {
  const recording: Fetch = async (target, init) => {
    const session = chooseSession(owner);
    const exchange = session && begin(session, target, init);
    if (!exchange) return inner(target, init);
    let response: Response;
    try {
      response = await inner(target, init);
    } catch (error) {
      exchange.finish({ error });
      throw error;
    }
    try {
      observe(exchange, response, init?.signal);
    } catch (error) {
      session.ledger.failed("a model's response", error);
    }
    return response;
  };
  innerFetches.set(recording, inner);
  return recording;
}

function begin(session: Session, target: Target, init: RequestInit | undefined): Exchange | undefined {
  try {
    const url = new URL(typeof target === "object" && "url" in target ? target.url : target);
    if (url.protocol === "data:") return undefined; // The SDKs probe for FormData support this way.
    const sent = init?.body ?? "";
    const isKept = MODEL_PATH.test(url.pathname) && (typeof sent === "string" || sent instanceof Uint8Array);
    const about = { method: init?.method?.toUpperCase() ?? "GET", url: (url.origin + url.pathname).slice(0, 2000) };
    return new Exchange(session, isKept ? Buffer.from(sent) : undefined, about, () => credentials(url, init));
  } catch (error) {
    session.ledger.failed("a model request", error);
    return undefined;
  }
}

function credentials(url: URL, init: RequestInit | undefined): string[] {
  const headers = attempt(() => [...new Headers(init?.headers)]) ?? [];
  const values = headers.filter(([name]) => CREDENTIAL_HEADER.test(name)).map(([, value]) => value);
  const words = [...values, url.password, ...url.searchParams.values()].flatMap((value) => value.split(/\s+/));
  return words.filter((word) => word.length >= 8);
}

/** Watches every way of reading the body, on the response itself: a copy would lose its type and its URL. */
function observe(exchange: Exchange, response: Response, signal: AbortSignal | null | undefined): void {
  exchange.meta.status = response.status;
  if (exchange.meta.body || !response.body) return exchange.finish();
  const hasEvents = response.headers.get("content-type")?.includes("event-stream") ?? false;
  if (hasEvents) exchange.meta.stream = true;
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
    body: { get: () => (body ??= tap(source, exchange, hasEvents, signal)), configurable: true },
    arrayBuffer: method(arrayBuffer),
    bytes: method(async () => new Uint8Array(await arrayBuffer())),
    blob: method(async () => new Blob([await arrayBuffer()], { type: response.headers.get("content-type") ?? "" })),
    text: method(async () => decoder.decode(await arrayBuffer())),
    json: method(async () => JSON.parse(decoder.decode(await arrayBuffer()))),
  });
}

/** Passes a response's bytes on as they are asked for, and keeps them. */
function tap(
  source: () => ReadableStream<Uint8Array>,
  exchange: Exchange,
  hasEvents: boolean,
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
        const bytes = Buffer.from(piece.buffer, piece.byteOffset, piece.length);
        const cut = hasEvents && bytes.length > 3 ? bytes.lastIndexOf("\n\n", -4) + 2 : 0;
        if (cut > 1) [piece, held] = [piece.subarray(0, cut), piece.subarray(cut)];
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
