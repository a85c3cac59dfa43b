// The side panel's evidence: the verifier's three answers, the grade, and what they do not establish.

import { h } from "../dom.js";
import { capital, countOf, number } from "../format.js";
import { icon } from "../icons.js";
import { sessionLink } from "../links.js";
import { loading, sentence } from "../widgets.js";

const SIGNS = { good: "check", bad: "cross", warn: "help" };

const item = (tone, title, ...text) =>
  h("li", { class: tone }, icon(SIGNS[tone] ?? "dot"), h("div", h("strong", title), h("p", text)));

function gradeLadder({ grade, grades, caps }) {
  const rungs = Object.entries(grades)
    .slice(1)
    .map(([name, meaning]) =>
      h("li", { class: name <= grade && "reached", "aria-current": name === grade }, h("strong", name), meaning),
    );
  const limits = caps.map((cap) =>
    h(
      "p.cap",
      h("strong", `Not ${cap.grade}: `),
      sentence(cap.reason),
      h("span.faint", "What would lift it: ", sentence(cap.lift)),
    ),
  );
  return [h("h3", `Grade ${grade}`), h("ol.ladder", rungs), limits];
}

export function verdictPanel(session) {
  const { verdict } = session.state;
  if (!verdict) return loading("Checking every record");
  const record = (seq) => seq !== null && [" ", h("a", { href: sessionLink(session.key, seq) }, `Record ${seq}`)];
  const section = (title, name, render, isOpen = false) => {
    const count = verdict.counts[name];
    const unlisted =
      count > verdict[name].length &&
      h(
        "p.faint",
        sentence(`And ${number(count - verdict[name].length)} more, which \`keelmark verify --json\` lists.`),
      );
    return (
      count > 0 &&
      h(
        "details",
        { open: isOpen },
        h("summary", title, h("span.count", count)),
        h("ul.answers", verdict[name].map(render)),
        unlisted,
      )
    );
  };
  const finding = (tone) => (each) =>
    item(tone, capital(each.kind.replaceAll("_", " ")), sentence(each.reason), record(each.seq));
  return [
    h(
      "ul.answers.main",
      verdict.answers.map(({ question, tone, answer }) => item(tone, question, sentence(answer))),
    ),
    verdict.signer && [h("h3", "Signer"), h("p.key", verdict.signer)],
    gradeLadder(verdict),
    section("Gaps", "gaps", finding("bad"), true),
    section("Still running", "pending", finding(null)),
    section(
      "Anchors",
      "anchors",
      (each) =>
        item(
          each.counts ? "good" : "warn",
          `${capital(each.kind)}: ${each.name}`,
          each.counts
            ? `Covers ${countOf(each.records, "record")}${each.time ? `, since ${each.time}` : ""}.`
            : `Does not count: ${each.reason}`,
        ),
      true,
    ),
    section("Withheld", "withheld", (each) => item(null, capital(each.reason), record(each.seq))),
    section("Blind spots", "blind_spots", finding(null)),
    section(
      "Checks",
      "checks",
      (check) => item(check.ok ? "good" : "bad", capital(check.name), sentence(check.reason)),
      !verdict.intact,
    ),
    verdict.intact && [h("h3", "What this does not show"), h("p", verdict.notice)],
  ];
}
