// The groups into which the gateway sorts requests. Each has a colour.

/** From best to worst. @type {Group[]} */
export const GROUPS = ["passed", "rejected", "degraded", "refused", "failed"];

/** @param {Counts} counts */
export function total(counts) {
  return Object.values(counts).reduce((sum, count) => sum + count, 0);
}

/** Commonest first. @type {(group: Group, recent: Recent | null) => Recent["reasons"]} */
export function reasonsIn(group, recent) {
  return recent?.reasons.filter((reason) => reason.group === group) ?? [];
}

/** @type {(severity: Severity) => Tone} */
export function toneOf(severity) {
  return severity === "notice" ? "changed" : severity;
}
