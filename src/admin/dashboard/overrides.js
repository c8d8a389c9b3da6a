// Overrides: making one, showing who made it, and the way back.

import { call, pathOf } from "./api.js";
import { confirm } from "./confirm.js";
import { h } from "./dom.js";
import { notifyOfChange, notifyOfError } from "./notices.js";
import { known } from "./state.js";
import { button, menu } from "./widgets.js";
import { clock } from "./words.js";

/** @type {[string, string][]} */
const LIFETIMES = [
  ["1m", "1 minute"],
  ["15m", "15 minutes"],
  ["1h", "1 hour"],
  ["8h", "8 hours"],
  ["1d", "1 day"],
  ["", "until it is removed"],
];
const UNCHANGED = "unchanged";

/** @param {Override} override */
function until({ until }) {
  return `until ${until ? clock(until) : "it is removed"}`;
}

/** The choice of how long an override lasts. It starts at the last choice that was made in this browser.
 * @param {Override | null} [earlier] */
export function lifetimeMenu(earlier) {
  if (earlier) return menu("Lasts", "ttl", UNCHANGED, [[UNCHANGED, `as before, ${until(earlier)}`], ...LIFETIMES]);
  return menu("Lasts", "ttl", localStorage.getItem("tidegate-ttl") ?? "", LIFETIMES);
}

/** The `ttl` for a request's body. @param {Named<string>} values */
export function chosenLifetime({ ttl = "" }) {
  if (ttl === UNCHANGED) return {};
  localStorage.setItem("tidegate-ttl", ttl);
  return { ttl: ttl || null };
}

export function reach() {
  const gateways = known.status?.fleet?.gateways.length ?? 1;
  return gateways > 1 && `It reaches all ${gateways} gateways of the fleet.`;
}

/**
 * Asks the gateway what a call would change. The plan then holds only while the override stays as it is now.
 * @type {(method: string, path: string, body: object | null, done: string) => Promise<Required<Plan>>}
 */
async function planOverride(method, path, body, done) {
  /** @type {{effects: Effect[], version: string}} */
  const { effects, version } = await call(method, `${path}?dry_run=true`, body);
  const run = async () => {
    /** @type {{saved: boolean, previous: object | null, version: string}} */
    const made = await call(method, path, body, version);
    notifyOfChange(done, made, () => call(made.previous ? "PUT" : "DELETE", path, made.previous, made.version));
  };
  return { effects, notes: [reach()], run };
}

/**
 * Opens the dialog for a flag, a limit or a breaker, with its state as it is now.
 * @template {"flags" | "rate_limits" | "circuit_breakers"} K
 * @param {K} kind
 * @param {string} name
 * @param {(current: Status[K][string]) => OverrideForm} formFor
 */
export async function editOverride(kind, name, formFor) {
  const path = pathOf(kind, name);
  /** @type {Status[K][string] | void} */
  const current = await call("GET", path).catch(notifyOfError);
  if (!current || document.querySelector("dialog[open]")) return;
  const [{ title, fields, patch }, earlier] = [formFor(current), current.override];
  /** @type {Act["plan"]} */
  const plan = async (values) => {
    const planned = await planOverride(
      "PATCH",
      path,
      { ...patch(values), ...chosenLifetime(values) },
      `${title} is changed`,
    );
    const lifetime = LIFETIMES.find(([ttl]) => ttl === values.ttl)?.[1];
    if (earlier && lifetime) planned.effects.push({ what: "Lasts", before: until(earlier), after: lifetime });
    return planned.effects.length > 0 ? planned : { run: null };
  };
  confirm({ title, verb: "Apply", fields: [fields, lifetimeMenu(earlier)], plan });
}

/** @type {(kind: string, name: string) => void} */
export function removeOverride(kind, name) {
  const plan = () => planOverride("DELETE", pathOf(kind, name), null, `${name} follows the config again`);
  confirm({ title: `Remove the override of ${name}`, verb: "Remove", plan });
}

/** @type {(kind: string, name: string, override: Override | null, remark?: string | false) => Child} */
export function overrideLine(kind, name, override, remark) {
  if (!override) return null;
  const text = `Overridden by ${override.by} at ${clock(override.at)}, ${until(override)}. ${remark || ""}`;
  return h(
    "div.line.override",
    {},
    h("span", {}, text),
    button("Remove…", name, () => removeOverride(kind, name)),
  );
}
