// Downloads a session's bundle, or an excerpt of it.

import { query, request } from "../api.js";
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { openDialog, toast } from "../widgets.js";

/** `only` lists the records that stay readable. Resolves to an error's message, if there is one. */
async function download(session, only) {
  try {
    const response = await request(`api/session/bundle${query({ key: session.key, only })}`);
    const name = /filename="([^"]+)"/.exec(response.headers.get("Content-Disposition"))?.[1] ?? "session.keelmark.zip";
    const href = URL.createObjectURL(await response.blob());
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    toast(`Downloaded ${name}`);
  } catch (error) {
    return error.message;
  }
}

export function excerptButton(session, records, label) {
  const onclick = async () => {
    const problem = await download(session, records.join(","));
    if (problem) toast(problem);
  };
  return session.state.can_excerpt && h("button.button.small", { onclick }, icon("download"), label);
}

export function openDownloads(session) {
  const status = h("p", { role: "status" });
  const start = async (only) => {
    status.className = "faint";
    status.textContent = "Preparing the bundle…";
    const problem = await download(session, only);
    if (!problem) return dialog.close();
    status.className = "problem sentence";
    status.replaceChildren(h("span", problem));
  };
  const records = h("input", { required: true, placeholder: "12-20,31", "aria-label": "Records to keep readable" });
  const onsubmit = (event) => {
    event.preventDefault();
    start(records.value);
  };
  const dialog = openDialog(
    "Download evidence",
    h("h3", "The whole session"),
    h(
      "p",
      "One zip with the records, their proofs and a verifier that needs only Python.",
      session.state.can_excerpt && " Secrets are masked.",
    ),
    h("button.button.primary", { onclick: () => start() }, icon("download"), "Download the bundle"),
    session.state.can_excerpt && [
      h("h3", "An excerpt"),
      h(
        "p",
        "Only the records that you name stay readable, and it still verifies. Their numbers are in the left margin; an open event lists all of its own.",
      ),
      h("form.filters", { onsubmit }, h("label.field.wide", records), h("button.button", "Download the excerpt")),
    ],
    status,
  );
}
