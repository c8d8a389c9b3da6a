// Servers' health, and the concurrency limits of upstreams and routes.

import { h } from "./dom.js";
import { total } from "./outcomes.js";
import { perSecond } from "./state.js";
import { item, list, matching, note, panel, pill } from "./widgets.js";
import { dotted, rate } from "./words.js";

/** Requests shed per second: in all, and in words by priority.
 * @param {(status: Status) => Counts | undefined} counters */
export function shedding(counters) {
  const rates = ["low", "normal", "critical"].map((priority) => ({
    priority,
    shed: perSecond((status) => counters(status)?.[priority]),
  }));
  const shares = rates.filter(({ shed }) => shed > 0).map(({ priority, shed }) => `${priority} ${rate(shed)}`);
  return { all: rates.reduce((sum, { shed }) => sum + shed, 0), byPriority: shares.join(", ") };
}

/** @param {Upstream["servers"][number]} server */
export function whyDown({ down_because }) {
  return down_because === "health_check" ? "fails its health check" : (down_because ?? "").replace("_", " ");
}

/** @type {(kind: "upstreams" | "routes", name: string, bulkhead: Bulkhead) => Child} */
function concurrency(kind, name, { limit, in_flight, waiting }) {
  const shed = shedding((status) => status[kind][name]?.concurrency?.shed);
  return [
    h(`progress.${shed.all > 0 ? "refused" : "passed"}`, { max: limit, value: in_flight, "aria-label": "In flight" }),
    note(
      dotted(
        `${in_flight} of ${limit} places taken`,
        total(waiting) > 0 && `${total(waiting)} waiting`,
        shed.all > 0 && `sheds ${shed.byPriority}`,
      ),
    ),
  ];
}

/** @param {Status} status */
export function upstreamsPanel(status) {
  const { entries, rest } = matching(status, "upstreams", "upstream");
  const upstreams = entries.map(([name, { servers, concurrency: bulkhead }]) => {
    const up = servers.filter((server) => server.up).length;
    const tone = up === 0 ? "failed" : up < servers.length ? "degraded" : "passed";
    const keys = servers.map((server) =>
      h(
        `span.key.${server.up ? "passed" : "failed"}`,
        { title: `${server.url}: ${server.in_flight} in flight` },
        server.up ? server.address : `${server.address} down: ${whyDown(server)}`,
      ),
    );
    const health = pill(tone, `${up} of ${servers.length} up`);
    return item(name, health, h("p.servers", {}, keys), bulkhead && concurrency("upstreams", name, bulkhead));
  });
  const routes = matching(status, "routes", "route").entries.map(
    ([name, route]) => route.concurrency && item(`route ${name}`, null, concurrency("routes", name, route.concurrency)),
  );
  return panel("upstreams", "Upstreams", null, list([upstreams, routes]), rest);
}
