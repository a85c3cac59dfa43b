// The address after the "#": /sessions?filters, /session/KEY/EVENT?view, /search?text and so on.

import { query } from "./api.js";

const REWRITE_MILLISECONDS = 350; // Browsers stop following links in a page that rewrites its address more often.
let pending;
let written = -Infinity;

export function currentRoute() {
  const [path, search] = location.hash.slice(1).split("?");
  const [page, ...parts] = path.split("/").slice(1).map(decode);
  return { page: page || "sessions", parts, values: Object.fromEntries(new URLSearchParams(search)) };
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function sessionLink(key, ref = null, values = {}) {
  return `#/session/${encodeURIComponent(key.toWellFormed())}${ref === null ? "" : `/${ref}`}${query(values)}`;
}

/** To a place that an analysis cites. `key` is the open session's, which may differ from its id. */
export function placeLink(place, key = place.session) {
  return sessionLink(key, place.seq, { call: place.call_id, kind: place.kind });
}

/** Changes the address without a step in the history, and without drawing the page again. */
export function rewrite(link) {
  clearTimeout(pending);
  const from = location.hash;
  const write = () => {
    written = performance.now();
    if (location.hash === from) history.replaceState(null, "", link);
  };
  const wait = written + REWRITE_MILLISECONDS - performance.now();
  if (wait > 0) pending = setTimeout(write, wait);
  else write();
}
