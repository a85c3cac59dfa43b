// The whole session at a glance, as a slider to scrub along.

import { fill, h, svg } from "../dom.js";
import { number } from "../format.js";

const HEIGHT = 30;
const STYLES = ["failed", "user", "reply", "call", "gap", "withheld", "context", "note"]; // From the bottom up.
const WEIGHTS = { user: 1, failed: 1, gap: 1, reply: 0.75, call: 0.55, withheld: 0.4, context: 0.25, note: 0.25 };
const MARKS = { incident: "Incident", gap: "Gap", flag: "Flag" };

export class Strip {
  #count = 0;
  #at = 0;
  #track;
  #bars = svg("svg", { preserveAspectRatio: "none", "aria-hidden": true });
  #marks = h("div.marks", { "aria-hidden": true });
  #window = h("div.window");
  #needle = h("div.needle");
  #anchored = h("div.anchored-part", { title: "Anchored" });

  constructor(moveTo) {
    const scrub = (event) => {
      if (!this.#track.hasPointerCapture(event.pointerId)) return;
      const { left, width } = this.#track.getBoundingClientRect();
      moveTo(Math.floor(((event.clientX - left) / width) * this.#count));
    };
    const onpointerdown = (event) => {
      this.#track.setPointerCapture(event.pointerId);
      scrub(event);
    };
    const onkeydown = (event) => {
      const leap = Math.ceil(this.#count / 20);
      const by = {
        ArrowRight: 1,
        ArrowUp: 1,
        ArrowLeft: -1,
        ArrowDown: -1,
        PageUp: leap,
        PageDown: -leap,
        Home: -Infinity,
        End: Infinity,
      }[event.key];
      if (!by) return;
      event.preventDefault();
      moveTo(this.#at + by);
    };
    const slider = { role: "slider", tabindex: 0, "aria-label": "Position in the session", "aria-valuemin": 1 };
    this.#track = h(
      "div.track",
      { ...slider, onpointerdown, onpointermove: scrub, onkeydown },
      this.#window,
      this.#bars,
      this.#anchored,
      this.#needle,
    );
    this.moveTo = moveTo;
    this.element = h("div.strip", this.#marks, this.#track);
  }

  #percent = (index) => `${(100 * index) / (this.#count || 1)}%`;

  draw({ strip, rows, anchored_rows }) {
    this.#count = rows;
    this.#track.ariaValueMax = Math.max(rows, 1);
    this.#bars.setAttribute("viewBox", `0 0 ${strip.length || 1} ${HEIGHT}`);
    fill(
      this.#bars,
      strip.map((bucket, at) => bar(bucket, at, Math.min(0.7, strip.length / 110))),
    );
    this.#anchored.style.width = this.#percent(anchored_rows);
    const marks = strip
      .flatMap((bucket) => Object.entries(bucket.marks ?? {}))
      .map(([kind, index]) => {
        const mark = h("span.strip-mark", {
          class: kind,
          title: MARKS[kind],
          onclick: () => this.moveTo(index, { open: true }),
        });
        mark.style.left = this.#percent(index + 0.5);
        return mark;
      });
    fill(this.#marks, marks);
  }

  /** `cursor` is -1 until the person has moved it. */
  show(cursor, first, last) {
    this.#at = cursor < 0 ? first : cursor;
    this.#window.style.left = this.#percent(first);
    this.#window.style.width = this.#percent(last - first + 1);
    this.#needle.hidden = cursor < 0;
    this.#needle.style.left = this.#percent(cursor + 0.5);
    this.#track.ariaValueNow = this.#at + 1;
    this.#track.ariaValueText = `Step ${number(this.#at + 1)} of ${number(this.#count)}`;
  }
}

function bar(bucket, at, width) {
  const present = STYLES.filter((style) => bucket[style]);
  const total = present.reduce((sum, style) => sum + bucket[style], 0);
  let top = HEIGHT;
  return present.map((style) => {
    const height = Math.max((HEIGHT * WEIGHTS[style] * bucket[style]) / total, 2);
    top -= height;
    return svg("rect", { class: style, x: at + (1 - width) / 2, width, y: top, height });
  });
}
