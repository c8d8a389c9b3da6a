// The top of the page: the state of things in one sentence and five figures.

import { call } from "./api.js";
import { h } from "./dom.js";
import { notifyOfError } from "./notices.js";
import { GROUPS, reasonsIn, toneOf, total } from "./outcomes.js";
import { chooseAndRead } from "./state.js";
import { note } from "./widgets.js";
import { dotted, latency, number } from "./words.js";

const REASONS_SHOWN = 2;

/** @param {Report} report */
export function summary({ verdict: { severity, text }, recent }) {
  const [rates, [p50, p99] = []] = [recent?.per_second ?? {}, recent?.latency_ms ?? []];
  const tiles = GROUPS.map((group) => {
    const count = rates[group] ?? 0;
    const reasons = reasonsIn(group, recent).map((reason) => `${number(reason.per_second)} ${reason.text}`);
    const more = reasons.length > REASONS_SHOWN && "…";
    return h(
      `div.tile.${count > 0 ? group : "idle"}`,
      { id: group },
      h(`h2.key.${group}`, {}, group),
      h("p.figure", {}, number(count), h("small", {}, "/s")),
      note(dotted(...reasons.slice(0, REASONS_SHOWN), more)),
    );
  });
  const speed = p50 !== undefined && p99 !== undefined && dotted(`p50 ${latency(p50)}`, `p99 ${latency(p99)}`);
  const basis = note(dotted(`${number(total(rates))} requests a second over the last 5 seconds`, speed));
  const tone = severity ? toneOf(severity) : rates.passed ? "passed" : "idle";
  return h("section", { id: "summary" }, h(`div.verdict.${tone}`, {}, h("h1", {}, text), basis), tiles);
}

/** @param {Status} status */
export function demoBar({ demo }) {
  if (!demo) return null;
  const buttons = Object.entries(demo).map(([fault, seconds]) => {
    const method = seconds > 0 ? "DELETE" : "POST";
    const onclick = () => call(method, `demo/${fault}`).then(() => chooseAndRead({}), notifyOfError);
    const text = seconds > 0 ? `End the ${fault} (${seconds} s)` : `Start the ${fault}`;
    return h(seconds > 0 ? "button.primary" : "button", { type: "button", id: fault, onclick }, text);
  });
  return h("aside.line", { id: "demo" }, h("span", {}, h("b", {}, "Demo shop."), " Make trouble, and watch."), buttons);
}
