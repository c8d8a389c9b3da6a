// The gateway's findings, each with the step that is most often wanted next.

import { h } from "./dom.js";
import { reload } from "./gateway.js";
import { editLimit } from "./limits.js";
import { toneOf } from "./outcomes.js";
import { removeOverride } from "./overrides.js";
import { editFlag } from "./switches.js";
import { chartRoute } from "./traffic.js";
import { undrain } from "./upstreams.js";
import { button, note, panel } from "./widgets.js";
import { counted, withLocalTimes } from "./words.js";

/** By kind of finding, the panel that says more. @type {Named<string>} */
const PANELS = {
  breaker_open: "breakers",
  breaker_held_open: "breakers",
  canary_rolled_back: "releases",
  canary_waiting: "releases",
  certificate: "certificates",
  dead_letters: "queue",
  fleet: "fleet",
  queue: "queue",
  servers_down: "upstreams",
  shedding: "upstreams",
  upstream_failing: "upstreams",
  waiting: "upstreams",
};

/** @param {string} path The override's path in the API. */
function endOverride(path) {
  const [, upstream, address] = /^upstreams\/(.*)\/servers\/(.*)$/s.exec(path) ?? [];
  const [kind = "", name = ""] = path.split(/\/(.*)/s);
  return button("Remove…", name, () => (upstream && address ? undrain(upstream, address) : removeOverride(kind, name)));
}

/** @type {(finding: Finding) => Child} */
function action({ kind, subject, suggestion }) {
  if (kind === "reload") return button("Reload…", subject, reload);
  if (kind === "rate_limit") return button("Raise…", subject, () => editLimit(subject, suggestion));
  if (kind === "flag") return button("Turn off…", subject, () => editFlag(subject, false));
  if (kind === "override") return endOverride(subject);
  if (kind.startsWith("route_")) return subject && button("Chart", subject, () => chartRoute(subject));
  return PANELS[kind] && h("a.button", { href: `#${PANELS[kind]}`, "aria-label": `Show: ${subject}` }, "Show");
}

/** @param {Report} report */
export function findingsPanel({ findings, count, recent }) {
  const items = findings.map((finding) => {
    const { kind, subject, severity, title, detail } = finding;
    const text = h("div", {}, h("h3", {}, title), note(withLocalTimes(detail)));
    return h(`li.line.finding.${toneOf(severity)}`, { "data-key": `${kind} ${subject}` }, text, action(finding));
  });
  const calm = h(recent?.per_second.passed ? "p.calm.passed" : "p.calm", {}, "Nothing needs attention on any route.");
  const worst = count > items.length ? `the worst ${items.length} of ` : "";
  const body = count > 0 ? h("ul.findings", {}, items) : calm;
  return panel("findings", "What is happening, and why", note(count > 0 && worst + counted(count, "finding")), body);
}
