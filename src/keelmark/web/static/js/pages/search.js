// Full-text search over the events of all sessions.

import { get } from "../api.js";
import { fill, h, marked } from "../dom.js";
import { countOf, shortId } from "../format.js";
import { sessionLink } from "../links.js";
import { badge, emptyState, indexing, unreadNotice } from "../widgets.js";
import { findingRow } from "./findings.js";

const ADVICE = 'An event must hold every word. Put "a phrase" in quotes. Secrets are masked, so they cannot be found.';

export async function searchPage(root, { values: { text = "" }, setTitle }) {
  setTitle("Search");
  if (!text.trim()) return void fill(root, emptyState("search", "Search every event", ADVICE));
  fill(root, indexing("Searching. Sessions that are new to the index are read first."));
  const { hits, more, unread } = await get("search", { text });
  const words = text.match(/[^\s"]+/g) ?? [];
  const rows = hits.map((hit) => {
    const link = sessionLink(hit.session, hit.seq, { kind: hit.kind, find: words[0] });
    const details = [h("code", shortId(hit.session)), hit.source, hit.tool, `record ${hit.seq}`];
    return findingRow(badge("plain", hit.kind), link, marked(hit.snippet, words, { anyCase: true }), details, hit.time);
  });
  const none = unread.total ? "No match in what could be read" : "No event matches";
  fill(
    root,
    { class: "listing" },
    h("h1", `Search for “${text}”`),
    h(
      "p.intro",
      more
        ? `The newest ${hits.length} events that match. Add a word to narrow them.`
        : `${countOf(hits.length, "event")}.`,
    ),
    unreadNotice(unread),
    h("div.scroller.card.hits", hits.length ? h("div", { role: "list" }, rows) : emptyState("search", none, ADVICE)),
  );
}
