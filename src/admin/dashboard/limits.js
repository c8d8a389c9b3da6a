// Rate limits, and the callers that they refuse most.

import { call, download, pathOf, Refusal } from "./api.js";
import { confirm } from "./confirm.js";
import { h } from "./dom.js";
import { notify } from "./notices.js";
import { editOverride, overrideLine } from "./overrides.js";
import { button, field, item, list, listed, note, panel, pill } from "./widgets.js";
import { clock, dotted, number, rate, spaced } from "./words.js";

const CALLERS_SHOWN = 5;

/** @type {(rate: string, factor: number) => string} */
function scaled(rate, factor) {
  return rate.replace(/^\d+/, (count) => String(Math.max(1, Math.round(Number(count) * factor))));
}

/** Only the fields that were edited are sent, so the rest of the override stays as it is.
 * @type {(name: string, suggestion?: Finding["suggestion"]) => void} */
export function editLimit(name, suggestion) {
  editOverride("rate_limits", name, (limit) => {
    const ownRate = scaled(limit.rate, limit.tuned_share);
    const [ownBurst, tiers] = [String(limit.override?.change.limit?.burst ?? ""), Object.entries(limit.tiers)];
    const optional = { type: "number", min: 1, required: false, placeholder: "follows the rate" };
    const fields = [
      field("Rate", "rate", suggestion?.rate ?? ownRate),
      limit.burst !== null && field("Burst", "burst", ownBurst, optional),
      tiers.map(([tier, own]) => field(`Rate of tier ${tier}`, `tier ${tier}`, suggestion?.tiers?.[tier] ?? own)),
    ];
    /** @type {OverrideForm["patch"]} */
    const patch = (values) => {
      const changed = tiers.filter(([tier, own]) => values[`tier ${tier}`] !== own);
      return {
        ...(values.rate !== ownRate && { rate: values.rate }),
        ...(values.burst !== ownBurst && { burst: values.burst ? Number(values.burst) : null }),
        tiers: Object.fromEntries(changed.map(([tier]) => [tier, values[`tier ${tier}`]])),
      };
    };
    return { title: `Rate limit ${name}`, fields, patch };
  });
}

/** @type {(name: string, caller: Limit["most_refused"][number]) => void} */
function resetCaller(name, { caller, id }) {
  const path = `${pathOf("rate_limits", name)}/counter?id=${id}`;
  const run = () => call("DELETE", path).then(() => notify("passed", `${caller} has a full allowance.`));
  const plan = async () => {
    const { remaining } = await call("GET", path);
    const effects = [{ what: `Allowance of ${caller}`, before: `${remaining} left`, after: "full" }];
    return { effects, notes: ["Its count is erased, so this cannot be undone."], run };
  };
  confirm({ title: `Reset a caller's counter under ${name}`, verb: "Reset", isDangerous: true, plan });
}

/** @type {(name: string, limit: Limit) => Child} */
function callers(name, limit) {
  const rows = limit.most_refused.slice(0, CALLERS_SHOWN).map((each) => {
    const when = each.refused_lately > 0 ? "still refused" : `last at ${clock(each.latest)}`;
    const facts = dotted(each.tier && `tier ${each.tier}`, `${number(each.refused)} refused`, when);
    const reset = button("Reset…", each.caller, () => resetCaller(name, each));
    return h("li.line", { "data-key": each.id }, h("div", {}, h("code", {}, each.caller), note(facts)), reset);
  });
  return rows.length > 0 && h("ul.callers", { "aria-label": `Most refused by ${name}` }, rows);
}

/** @param {string} name */
function usageLine(name) {
  const save = () =>
    download(`usage?format=csv&limit=${encodeURIComponent(name)}`, `usage-${name}.csv`).catch((error) =>
      notify("failed", error instanceof Refusal ? error.message : "The gateway did not answer."),
    );
  const what = note("Each caller's usage this month, by day");
  return h("div.line", { "data-key": "usage" }, what, button("Download CSV", name, save));
}

/** @param {Status} status */
export function limitsPanel(status) {
  const { entries, rest } = listed(status, "rate_limits", "rate limit");
  const items = entries.map(([name, limit]) => {
    const { allowed = 0, delayed = 0, refused = 0, shadow_refused = 0 } = limit.decisions_per_second;
    const states = [
      delayed > 0 && pill("degraded", `delays ${rate(delayed)}`),
      refused > 0 && pill("refused", `refuses ${rate(refused)}`),
      shadow_refused > 0 && pill("idle", `would refuse ${rate(shadow_refused)}`),
      pill("idle", `passes ${rate(allowed)}`),
    ];
    const facts = dotted(
      limit.counts && `counts ${limit.counts}`,
      ...Object.entries(limit.tiers).map(([tier, own]) => `${tier} ${scaled(own, limit.factor)}`),
      spaced(limit.algorithm),
      limit.burst !== null && `burst ${limit.burst}`,
      limit.shadow && "in shadow",
      limit.store && `shared in ${limit.store}`,
      limit.tuned_per_second !== null && `tuned to ${rate(limit.tuned_per_second)}`,
      scaled(limit.rate, limit.factor) !== limit.configured_rate && `the config says ${limit.configured_rate}`,
    );
    const inForce = h("div", {}, h("b.rate", {}, scaled(limit.rate, limit.factor)), note(facts));
    const edit = button("Change…", name, () => editLimit(name));
    const below = [
      overrideLine("rate_limits", name, limit.override),
      limit.usage && usageLine(name),
      callers(name, limit),
    ];
    return item(name, states, h("div.line", { "data-key": "rate" }, inForce, edit), below);
  });
  return panel("limits", "Rate limits", null, list(items), rest);
}
