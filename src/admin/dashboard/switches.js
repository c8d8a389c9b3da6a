// Circuit breakers and flags.

import { call, pathOf } from "./api.js";
import { confirm } from "./confirm.js";
import { notifyOfChange } from "./notices.js";
import { editOverride, overrideLine, reach } from "./overrides.js";
import { known } from "./state.js";
import { button, field, item, list, listed, menu, note, panel, pill } from "./widgets.js";
import { dotted, latency, percent, spaced } from "./words.js";

/** @type {Record<Breaker["state"], Tone>} */
const BREAKER_TONES = { closed: "passed", half_open: "degraded", open: "failed" };

/** @param {string} name */
function holdBreaker(name) {
  editOverride("circuit_breakers", name, ({ override }) => ({
    title: `Breaker ${name}`,
    fields: menu("Hold it", "state", override?.change.breaker?.is_open === false ? "closed" : "open", [
      ["open", "open: no request gets through"],
      ["closed", "closed: every request gets through"],
    ]),
    patch: ({ state }) => ({ state }),
  }));
}

/** @type {(name: string, breaker: Breaker) => void} */
function resetBreaker(name, { state, circuits, override }) {
  const path = `${pathOf("circuit_breakers", name)}/reset`;
  const run = async () => notifyOfChange(`Breaker ${name} is closed`, await call("POST", path));
  // A circuit's name starts with that of its upstream or route, and may go on to an endpoint or a server.
  const owners = Object.keys(circuits).map((circuit) => circuit.replace(/:? .*/, ""));
  const guarded = owners.flatMap((owner) => [owner, ...(known.status?.routes[owner]?.upstreams ?? [])]);
  const failing = guarded.find((upstream) => known.status?.upstreams[upstream]?.tries.failing);
  const notes = [
    failing && `Upstream ${failing} is still failing, so the breaker will probably open again at once.`,
    override && "Its override is removed.",
    "Its counts, and what it has learned, are erased. That cannot be undone.",
    reach(),
  ];
  const effects = state === "closed" ? [] : [{ what: "State", before: spaced(state), after: "closed" }];
  confirm({
    title: `Reset breaker ${name}`,
    verb: "Reset",
    isDangerous: true,
    plan: async () => ({ effects, notes, run }),
  });
}

/** @param {Status} status */
export function breakersPanel(status) {
  const { entries, rest } = listed(status, "circuit_breakers", "breaker");
  const items = entries.map(([name, breaker]) => {
    const learned = Object.entries(breaker.learned).map(
      ([guarded, { error_rate, response_time_ms }]) =>
        `learned for ${guarded}: ${percent(error_rate)} errors, ${latency(response_time_ms)}`,
    );
    const circuits = Object.keys(breaker.circuits);
    const tripped = circuits.filter((guarded) => breaker.circuits[guarded] !== "closed");
    const isPartly = tripped.length > 0 && tripped.length < circuits.length;
    const controls = [
      pill(BREAKER_TONES[breaker.state], `${breaker.override ? "held " : ""}${spaced(breaker.state)}`),
      button("Hold…", name, () => holdBreaker(name)),
      button("Reset…", name, () => resetBreaker(name, breaker)),
    ];
    const facts = note(dotted(isPartly && `only for ${tripped.join(", ")}`, ...learned));
    return item(name, controls, facts, overrideLine("circuit_breakers", name, breaker.override));
  });
  return panel("breakers", "Circuit breakers", null, list(items), rest);
}

/** The state and the share are one change, so neither can be lost or arrive without the other.
 * @type {(name: string, isWanted: boolean) => void} */
export function editFlag(name, isWanted) {
  editOverride("flags", name, ({ percent: share, configured, override }) => {
    // Switching a flag back ends the override of its state, so that its trigger works again.
    const isSwitchingBack = override?.change.flag?.enabled === !isWanted && configured.enabled === isWanted;
    const asConfigured = configured.enabled ? "on" : configured.has_trigger ? "on while triggered" : "off";
    const states = menu("State", "enabled", isSwitchingBack ? "null" : String(isWanted), [
      ["true", "on"],
      ["false", "off"],
      ["null", `as in the config: ${asConfigured}`],
    ]);
    return {
      title: `Flag ${name}`,
      fields: [
        states,
        field("Share of callers, in %", "percent", String(share), { type: "number", min: 0, max: 100, step: "any" }),
      ],
      patch: ({ enabled = "null", percent }) => ({
        enabled: JSON.parse(enabled),
        ...(Number(percent) !== share && { percent: Number(percent) === configured.percent ? null : Number(percent) }),
      }),
    };
  });
}

/** @param {Status} status */
export function flagsPanel(status) {
  const { entries, rest } = listed(status, "flags", "flag");
  const items = entries.map(([name, { enabled, triggered, percent: share, configured, override }]) => {
    const controls = [
      pill(enabled ? "degraded" : "idle", triggered ? "on by its trigger" : enabled ? "on" : "off"),
      button(enabled ? "Turn off…" : "Turn on…", name, () => editFlag(name, !enabled)),
    ];
    const isTriggerIgnored = configured.has_trigger && typeof override?.change.flag?.enabled === "boolean";
    const facts = dotted(`for ${share}% of callers`, configured.has_trigger && !isTriggerIgnored && "has a trigger");
    const remark = isTriggerIgnored && "Its trigger is ignored meanwhile.";
    return item(name, controls, note(facts), overrideLine("flags", name, override, remark));
  });
  return panel("flags", "Flags", null, list(items), rest);
}
