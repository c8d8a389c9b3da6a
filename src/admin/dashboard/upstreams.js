// Upstreams and their servers, and the concurrency limits of upstreams and routes.

import { call, pathOf } from "./api.js";
import { confirm } from "./confirm.js";
import { h } from "./dom.js";
import { notifyOfChange } from "./notices.js";
import { total } from "./outcomes.js";
import { chosenLifetime, lifetimeMenu, reach } from "./overrides.js";
import { chosen } from "./state.js";
import { button, item, list, listed, note, panel, pill } from "./widgets.js";
import { counted, dotted, latency, rate, spaced } from "./words.js";

const SERVERS_SHOWN = 8;

/** @type {(upstream: string, address: string) => string} */
function serverPath(upstream, address) {
  return `${pathOf("upstreams", upstream)}/${pathOf("servers", address)}`;
}

/** @type {(name: string, upstream: Upstream, address: string) => void} */
function drain(name, { servers }, address) {
  const path = serverPath(name, address);
  const left = servers.filter((other) => other.up && !other.drained && other.address !== address).length;
  const notes = [
    left > 0
      ? `${name} keeps ${counted(left, "working server")}.`
      : `No working server is left, so requests to ${name} will fail.`,
    "Requests that it already has are finished.",
    reach(),
  ];
  /** @type {Act["plan"]} */
  const plan = async (values) => {
    const body = { drained: true, ...chosenLifetime(values) };
    const run = async () =>
      notifyOfChange(`${address} is drained`, await call("PUT", path, body), () => call("DELETE", path));
    return { effects: [{ what: address, before: "in rotation", after: "drained" }], notes, run };
  };
  confirm({ title: `Drain a server of ${name}`, verb: "Drain", fields: lifetimeMenu(), isDangerous: left === 0, plan });
}

/** @type {(name: string, address: string) => void} */
export function undrain(name, address) {
  const path = serverPath(name, address);
  const undo = () => call("PUT", path, { drained: true });
  const run = async () => notifyOfChange(`${address} is back in rotation`, await call("DELETE", path), undo);
  const effects = [{ what: address, before: "drained", after: "in rotation" }];
  confirm({
    title: `Return a server to ${name}`,
    verb: "Return",
    plan: async () => ({ effects, notes: [reach()], run }),
  });
}

/** @type {(name: string, upstream: Upstream) => Child} */
function serverList(name, upstream) {
  const found = upstream.servers.filter(({ address }) => address.includes(chosen.find));
  const servers = found.length > 0 ? found : upstream.servers;
  const isUsual = (/** @type {Server} */ { up, drained }) => Number(up && !drained);
  const shown = servers.length > SERVERS_SHOWN ? servers.toSorted((a, b) => isUsual(a) - isUsual(b)) : servers;
  const rows = shown.slice(0, SERVERS_SHOWN).map(({ url, address, up, down_because, drained, in_flight }) => {
    const tone = drained ? "changed" : up && !upstream.tries.failing ? "passed" : "failed";
    const facts = dotted(
      address,
      down_because && `down: ${down_because === "health_check" ? "fails its health check" : spaced(down_because)}`,
      drained && (in_flight > 0 ? "draining" : "drained, safe to stop"),
      in_flight > 0 && `${in_flight} in flight`,
    );
    const control = drained
      ? button("Return…", address, () => undrain(name, address))
      : button("Drain…", address, () => drain(name, upstream, address));
    return h("li.line", { "data-key": address }, h(`span.key.${tone}`, { title: url }, facts), control);
  });
  const left = servers.length - rows.length;
  return [
    h("ul.servers", {}, rows),
    note(left > 0 && `${counted(left, "more server")}. Search for an address to see one.`),
  ];
}

/** @param {Upstream} upstream */
function health({ servers, tries: { failing, failures_per_second, waiting, longest_wait_ms } }) {
  const up = servers.filter((server) => server.up).length;
  const isWell = up === servers.length && failures_per_second === 0 && waiting === 0;
  return [
    waiting > 0 && pill("degraded", `${waiting} waiting, up to ${latency(longest_wait_ms ?? 0)}`),
    !failing && failures_per_second > 0 && pill("degraded", `fails ${rate(failures_per_second)}`),
    failing && up > 0
      ? pill("failed", "every try fails")
      : pill(up === 0 ? "failed" : isWell ? "passed" : "degraded", `${up} of ${servers.length} up`),
  ];
}

/** @param {Bulkhead} bulkhead */
function concurrency({ limit, in_flight, waiting, shed_per_second }) {
  const shed = Object.entries(shed_per_second).filter(([, count]) => count > 0);
  const facts = dotted(
    `${in_flight} of ${limit} places taken`,
    total(waiting) > 0 && `${total(waiting)} waiting for one`,
    ...shed.map(([priority, count]) => `sheds ${rate(count)} ${priority}`),
  );
  const tone = shed.length > 0 ? "refused" : "passed";
  return [h(`progress.${tone}`, { max: limit, value: in_flight, "aria-label": "In flight" }), note(facts)];
}

/** @param {Status} status */
export function upstreamsPanel(status) {
  const { entries, rest } = listed(status, "upstreams", "upstream");
  const upstreams = entries.map(([name, upstream]) =>
    item(name, health(upstream), serverList(name, upstream), upstream.concurrency && concurrency(upstream.concurrency)),
  );
  const routes = listed(status, "routes", "route").entries.map(
    ([name, route]) => route.concurrency && item(`route ${name}`, null, concurrency(route.concurrency)),
  );
  return panel("upstreams", "Upstreams", null, list([upstreams, routes]), rest);
}
