// The gateway itself: its config, stores and rule sources, its fleet, and its events.

import { call } from "./api.js";
import { confirm } from "./confirm.js";
import { h } from "./dom.js";
import { notify } from "./notices.js";
import { GROUPS } from "./outcomes.js";
import { chosen, known, MOST_LISTED } from "./state.js";
import { button, cell, item, list, note, panel, pill, table } from "./widgets.js";
import { clock, counted, dotted, percent, rate, withLocalTimes } from "./words.js";

const EVENTS_SHOWN = 100;

export function reload() {
  const run = () => call("POST", "reload").then(() => notify("passed", "The config is reloaded."));
  const notes = [
    "This gateway reads its file again, and uses it if it is valid. Overrides stay in force.",
    "To undo it, you have to restore the file.",
  ];
  confirm({ title: "Reload the config", verb: "Reload", plan: async () => ({ notes, run }) });
}

function emptyCache() {
  const run = () => call("DELETE", "cache").then(() => notify("passed", "The cache is empty."));
  const notes = [
    "This gateway drops its cached responses, so its upstreams get more requests for a while.",
    "It also drops the stale copies that fallbacks serve in an outage. That cannot be undone.",
  ];
  confirm({ title: "Empty the cache", verb: "Empty it", isDangerous: true, plan: async () => ({ notes, run }) });
}

/** @param {Status} status */
export function describeGateway({ name, version, load, connections }) {
  const use = [`CPU ${percent(load.cpu)}`, `memory ${percent(load.memory)}`, counted(connections, "connection")];
  return dotted(name, `v${version}`, ...use);
}

/** @param {Status} status */
export function configPanel({ config: { file, version, last_reload }, stores, rules_from, has_cache }) {
  const errors = last_reload?.errors ?? [];
  const config = item(
    `version ${version}`,
    errors.length > 0 ? pill("failed", "reload failed") : pill("passed", "in force"),
    note(dotted(file, last_reload && `last read at ${clock(last_reload.time)}`)),
    errors.length > 0 && h("pre", {}, errors.join("\n")),
  );
  const storeItems = Object.entries(stores).map(([name, { kind, up, error, gateways }]) =>
    item(
      `store ${name}`,
      up ? pill("passed", "up") : pill("failed", "down"),
      note(dotted(kind, counted(gateways, "gateway"), error)),
    ),
  );
  const sourceItems = Object.entries(rules_from).map(([name, { error, has_rules }]) =>
    item(
      `rules from ${name}`,
      error ? pill("failed", "failing") : pill("passed", "followed"),
      note(dotted(has_rules ? "its rules are in force" : "it has given no rules", error)),
    ),
  );
  const tools = [has_cache && button("Empty the cache…", "all routes", emptyCache), button("Reload…", file, reload)];
  return panel("config", "Config and stores", tools, list([config, storeItems, sourceItems]));
}

/** @param {Status} status */
export function certificatesPanel({ certificates }) {
  const found = Object.entries(certificates).filter(([host]) => host.includes(chosen.find));
  found.sort(([, a], [, b]) => Number(!a.error) - Number(!b.error));
  const items = found.slice(0, MOST_LISTED).map(([host, { expires, next_order, error }]) => {
    const state = error ? pill("failed", "failing") : expires ? pill("passed", "valid") : pill("idle", "being ordered");
    return item(
      host,
      state,
      note(dotted(expires && `expires ${clock(expires)}`, `next order ${clock(next_order)}`, error)),
    );
  });
  return items.length > 0 && panel("certificates", "Certificates", note(counted(found.length, "host")), list(items));
}

/** @param {Status} status */
export function fleetPanel({ id, config, fleet }) {
  if (!fleet) return null;
  const cells = (/** @type {Counts} */ rates) =>
    GROUPS.map((group) => cell(group, rates[group] ? rate(rates[group]) : null));
  const rows = fleet.gateways.map((each) => {
    const facts = dotted(`v${each.version}`, each.id === id && "this one", !each.ready && "draining");
    return h(
      "tr",
      { "data-key": each.id },
      h("th", { scope: "row" }, each.name, note(facts)),
      cell("config", pill(each.config_version === config.version ? "idle" : "degraded", each.config_version)),
      cells(each.groups_per_second),
    );
  });
  const sum = h("tr", {}, h("th", { scope: "row" }, "In all"), h("td.blank"), cells(fleet.groups_per_second));
  const headings = ["gateway", "config", ...GROUPS];
  return panel("fleet", "Fleet", note(counted(fleet.gateways.length, "gateway")), table(headings, [rows, sum]));
}

export function eventsPanel() {
  const events = known.events.filter(({ message }) => message.toLowerCase().includes(chosen.find));
  const items = events.slice(-EVENTS_SHOWN).map(({ process, id, time, kind, message, trouble }) => {
    const tone = trouble ? "failed" : kind === "override" ? "changed" : "idle";
    const when = h(`time.key.${tone}`, { datetime: time, title: time }, clock(time));
    return h("li.event", { "data-key": `${process} ${id}` }, when, h("span", {}, withLocalTimes(message)));
  });
  const timeline = h("ol.timeline", { tabindex: 0, "aria-label": "Events, latest first" }, items.reverse());
  return panel("events", "Events", null, items.length > 0 ? timeline : note("No event matches."));
}
