// A page that the host adds, such as the team archive's machines. See `Table` in backend.py.

import { get, request } from "../api.js";
import { fill, h } from "../dom.js";
import { dateTime } from "../format.js";
import { sessionLink } from "../links.js";
import { badge, emptyState, toast } from "../widgets.js";

export async function tablePage(root, route) {
  const table = await get(`pages/${encodeURIComponent(route.parts[0])}`, route.values);
  const post = (path) =>
    request(path, { method: "POST" }).then(
      () => tablePage(root, route),
      (error) => toast(error.message),
    );
  const content = (cell) => {
    const text = cell.time ? dateTime(cell.text) : cell.text;
    if (cell.href) return h("a", { href: cell.href }, text);
    if (cell.time) return h("time", text);
    if (cell.post) return h("button.button", { onclick: () => post(cell.post) }, text);
    if (cell.session) return h("a", { href: sessionLink(cell.session) }, text);
    return cell.tone ? badge(cell.tone, text) : text;
  };
  const head = h(
    "thead",
    h(
      "tr",
      table.columns.map((title) => h("th", { scope: "col" }, title)),
    ),
  );
  const body = h(
    "tbody",
    table.rows.map((row) =>
      h(
        "tr",
        row.map((cell) => h("td", content(cell))),
      ),
    ),
  );
  route.setTitle(table.title);
  fill(
    root,
    { class: "listing" },
    h("h1", table.title),
    table.intro && h("p.intro", table.intro),
    h("div.scroller.card", table.rows.length ? h("table", head, body) : emptyState("shield", table.empty)),
  );
}
