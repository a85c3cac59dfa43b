// The keys of the replay, and the dialog that lists them.

import { h } from "../dom.js";
import { openDialog } from "../widgets.js";

export const SHORTCUTS = [
  [["j", "ArrowDown"], "Next event", (timeline) => timeline.step(1)],
  [["k", "ArrowUp"], "Previous event", (timeline) => timeline.step(-1)],
  [["o"], "Open or close the event (also Enter)", (timeline) => timeline.toggle()],
  [["g", "Home"], "First event", (timeline) => timeline.moveTo(0)],
  [["G", "End"], "Last event", (timeline) => timeline.moveTo(Infinity)],
  [["i"], "Next incident, flag or gap", (timeline) => timeline.seek({ kind: "notable" })],
  [["e"], "Next failure", (timeline) => timeline.seek({ kind: "failed" })],
  [["u"], "Next prompt", (timeline) => timeline.seek({ kind: "prompt" })],
  [["p"], "Play or pause the replay", (timeline) => timeline.player.toggle()],
  [["f"], "Follow the session live", (timeline) => timeline.setFollowing(!timeline.following)],
  [["c"], "Copy the link to the event", (timeline) => timeline.copyLink()],
  [["Escape"], "Stop the replay, and close all events", (timeline) => timeline.closeAll()],
];

const NAMES = { ArrowDown: "↓", ArrowUp: "↑", Escape: "Esc" };

export function showShortcuts() {
  const rows = [...SHORTCUTS, [["/"], "Find"], [["?"], "Show this list"]].map(([keys, meaning]) => [
    h(
      "dt",
      keys.map((key) => h("kbd", NAMES[key] ?? key)),
    ),
    h("dd", meaning),
  ]);
  openDialog("Keyboard shortcuts", h("dl.shortcuts", rows));
}
