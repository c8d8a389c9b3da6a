// Canaries, the sides of splits, and mirrors.

import { call, pathOf, Refusal } from "./api.js";
import { confirm } from "./confirm.js";
import { h } from "./dom.js";
import { afterGrace, GRACE_SECONDS, notifyOfChange } from "./notices.js";
import { reach } from "./overrides.js";
import { known, refresh } from "./state.js";
import { button, cell, item, list, listed, note, panel, pill, table } from "./widgets.js";
import { clock, dotted, latency, number, percent, spaced } from "./words.js";

/** @type {Record<Canary["state"], Tone>} */
const TONES = { running: "changed", paused: "degraded", promoted: "passed", rolled_back: "failed" };
/** For each state, the buttons and the states that they lead to. @type {Record<Canary["state"], Named<Canary["state"]>>} */
const MOVES = {
  running: { Pause: "paused", Promote: "promoted", "Roll back": "rolled_back" },
  paused: { Resume: "running", Promote: "promoted", "Roll back": "rolled_back" },
  promoted: { "Roll back": "rolled_back" },
  rolled_back: { "Start again": "running" },
};

/** @type {(route: string, canary: Canary, state: Canary["state"]) => Plan} */
function planMove(route, canary, state) {
  const path = `${pathOf("routes", route)}/canary`;
  const done = `The canary of ${route} is ${spaced(state)}`;
  const isPauseOrResume = [canary.state, state].every((each) => each === "running" || each === "paused");
  const shares = { promoted: 100, rolled_back: 0, running: canary.steps[0], paused: canary.percent };
  const share = isPauseOrResume ? canary.percent : shares[state];
  const effects = [
    { what: "State", before: spaced(canary.state), after: spaced(state) },
    { what: `Requests to ${canary.upstream}`, before: `${canary.percent}%`, after: `${share}%` },
  ].filter(({ before, after }) => before !== after);
  // The gateway refuses this if the canary has moved on meanwhile, for example by rolling itself back.
  // A rollback is right whatever has happened.
  const send = () => call("PUT", path, { state }, state === "rolled_back" ? undefined : canary.state);
  const undo = isPauseOrResume ? () => call("PUT", path, { state: canary.state }, state) : undefined;
  const run = async () => {
    if (state === "promoted") afterGrace(`${canary.upstream} is promoted`, () => send().then(() => done));
    else notifyOfChange(done, await send(), undo);
  };
  const notes = [
    state === "promoted" &&
      `It is no longer judged. You can call this off for ${GRACE_SECONDS} seconds, or roll it back later.`,
    state === "rolled_back" && "You can start it again, from its first step.",
    canary.state === "rolled_back" && "It starts at its first step, and the evidence so far is erased.",
    reach(),
  ];
  return { effects, notes, run };
}

/** @type {(route: string, verb: string, state: Canary["state"]) => void} */
function move(route, verb, state) {
  const plan = async () => {
    await refresh();
    const canary = known.status?.releases[route]?.canary;
    if (canary && verb in MOVES[canary.state]) return planMove(route, canary, state);
    throw new Refusal(409, `The canary is now ${spaced(canary?.state ?? "gone")}.`);
  };
  confirm({ title: `${verb}: the canary of ${route}`, verb, isDangerous: state === "promoted", plan });
}

/** @type {(route: string, canary: Canary) => Child} */
function canaryControls(route, canary) {
  const moves = Object.entries(MOVES[canary.state]);
  return [
    pill(TONES[canary.state], `canary ${spaced(canary.state)}`),
    moves.map(([verb, state]) => button(`${verb}…`, route, () => move(route, verb, state))),
  ];
}

/** @param {Canary} canary */
function canaryProgress({ upstream, stable, state, steps, step, since, next_step_at, waiting, reason, evidence }) {
  const isUnderWay = state === "running" || state === "paused";
  const stages = [...steps, 100].map((share, index) => {
    const isCurrent = isUnderWay ? index === step : state === "promoted" && index === steps.length;
    return h(`li.pill.${isCurrent ? TONES[state] : "idle"}`, { "aria-current": isCurrent && "step" }, `${share}%`);
  });
  const timing = note(dotted(`since ${clock(since)}`, next_step_at && `next step at ${clock(next_step_at)}`));
  /** @type {(name: string, side: Evidence) => string} */
  const side = (name, { requests, failures, mean_ms }) =>
    `${name} failed ${number(failures)} of ${number(requests)}${mean_ms === null ? "" : `, mean ${latency(mean_ms)}`}`;
  return [
    h("div.line", { "data-key": "steps" }, h("ol.steps", { "aria-label": "Steps" }, stages), timing),
    [reason, waiting].map((sentence) => sentence && h("p.sentence", {}, sentence)),
    note(`Evidence: ${side(upstream, evidence.canary)}; ${side(stable, evidence.stable)}.`),
  ];
}

/** @type {(name: string, share: string, figures: Figures) => Element} */
function figuresRow(name, share, { requests, statuses, p50_ms, p99_ms }) {
  const answers = Object.entries(statuses).map(([status, count]) =>
    h(Number(status) >= 500 ? "b.status.failed" : "span.status", {}, `${status}: ${percent(count / requests)}`),
  );
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, name),
    cell("share", share),
    cell("requests", number(requests)),
    cell("statuses", answers.length > 0 && answers),
    cell("p50", p50_ms !== null && latency(p50_ms)),
    cell("p99", p99_ms !== null && latency(p99_ms)),
  );
}

/** @param {Mirror} mirror */
function mirrorNote({ mismatches, dropped }) {
  const drops = Object.entries(dropped).filter(([, count]) => count > 0);
  const reasons = drops.map(([why, count]) => `${number(count)} not mirrored (${spaced(why)})`);
  return note(dotted(`The mirror's status differed for ${number(mismatches)} of these requests`, ...reasons));
}

/** @param {Status} status */
export function releasesPanel(status) {
  const { entries, rest } = listed(status, "releases", "release");
  const items = entries.map(([route, { split, canary, mirror }]) => {
    const rows = [
      split?.map((side) => figuresRow(side.upstream, percent(side.percent / 100), side)),
      mirror && figuresRow("real answers", "", mirror.real),
      mirror && figuresRow(`mirror ${mirror.upstream}`, `${mirror.percent}%`, mirror.mirror),
    ];
    const figures = table(["side", "share", "requests", "statuses", "p50", "p99"], rows);
    const about = h("div.about", {}, canary && canaryProgress(canary), mirror && mirrorNote(mirror));
    return item(route, canary && canaryControls(route, canary), h("div.release", {}, figures, about));
  });
  const basis = note("The tables count since this gateway started.");
  return items.length > 0 && panel("releases", "Releases", basis, list(items), rest);
}
