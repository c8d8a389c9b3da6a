// What is wrong at the moment and why, each with the change that is most often wanted.

import { reload, resetBreaker, setFlag, setRate } from "./actions.js";
import { h } from "./dom.js";
import { decisionRate, scaled } from "./limits.js";
import { FAILED, inGroup, reasonsIn, recentRates } from "./outcomes.js";
import { overrideFindings } from "./overrides.js";
import { choose } from "./state.js";
import { tripped } from "./switches.js";
import { shedding, whyDown } from "./upstreams.js";
import { button } from "./widgets.js";
import { counted, number, rate, spaced } from "./words.js";

/** Gravest first. @type {Tone[]} */
const ORDER = ["failed", "refused", "degraded", "changed"];

/** @typedef {(status: Status) => Generator<Finding>} Check */

/** @type {(id: string) => Element} */
const linkTo = (id) => h("a.button", { href: `#${id}` }, "Show");

/** @type {Check} */
function* breakers({ circuit_breakers, routes, overrides }) {
  for (const [name, breaker] of Object.entries(circuit_breakers)) {
    if (breaker.state === "closed") continue;
    const guarded = tripped(breaker);
    const touched = Object.entries(routes)
      .filter(([route, { upstreams }]) => [route, ...upstreams].some((each) => guarded.includes(each)))
      .map(([route]) => route);
    const cause = overrides[`circuit_breakers/${name}`] ? "By an override" : "After too many failures";
    yield {
      key: `breaker ${name}`,
      tone: "failed",
      title: `Breaker ${name} is ${spaced(breaker.state)}`,
      detail: touched.length > 0 ? `${cause}. It holds back ${touched.join(", ")}.` : `${cause}.`,
      action: button("Close now", name, () => resetBreaker(name)),
    };
  }
}

/** @type {Check} */
function* lostServers({ upstreams }) {
  for (const [name, { servers }] of Object.entries(upstreams)) {
    const down = servers.filter(({ up }) => !up).map((server) => `${server.address} (${whyDown(server)})`);
    if (down.length === 0 && servers.length > 0) continue;
    const title = `${name} has ${servers.length - down.length} of ${counted(servers.length, "server")} up`;
    const detail = down.length > 0 ? `Down: ${down.join(", ")}.` : "Its name gives no address.";
    yield { key: `servers ${name}`, tone: "failed", title, detail };
  }
}

/** @type {Check} */
function* troubledRoutes({ routes }) {
  for (const [route, { upstreams }] of Object.entries(routes)) {
    const rates = recentRates(route);
    const action = () => button("Chart", route, () => choose({ route }));
    const causes = reasonsIn(FAILED, rates).map(([reason, count]) => `${rate(count)} ${reason}`);
    if (causes.length > 0) {
      const title = `Route ${route} fails ${rate(inGroup(FAILED, rates))}`;
      yield { key: `failing ${route}`, tone: "failed", title, detail: `${causes.join(", ")}.`, action: action() };
    }
    if (rates.fallback) {
      const title = `Route ${route} falls back ${rate(rates.fallback)}`;
      const detail = `Its fallback answers in the place of ${upstreams[0] ?? "its usual answer"}.`;
      yield { key: `fallback ${route}`, tone: "degraded", title, detail, action: action() };
    }
  }
}

/** @type {Check} */
function* limits({ rate_limits }) {
  for (const [name, limit] of Object.entries(rate_limits)) {
    const [refused, [most], doubled] = [decisionRate(name, "refused"), limit.most_refused, scaled(limit.rate, 2)];
    if (refused === 0) continue;
    yield {
      key: `limit ${name}`,
      tone: "refused",
      title: `Limit ${name} refuses ${rate(refused)}`,
      detail: `It allows ${limit.rate}.${most ? ` Most refused: ${most.caller}.` : ""}`,
      action: button(`Allow ${doubled}`, name, () => setRate(name, doubled)),
    };
  }
}

/** @type {Check} */
function* overload(status) {
  for (const kind of /** @type {const} */ (["upstreams", "routes"])) {
    for (const [name, { concurrency }] of Object.entries(status[kind])) {
      const { all, byPriority } = shedding((each) => each[kind][name]?.concurrency?.shed);
      if (!concurrency || all === 0) continue;
      const subject = `${kind === "routes" ? "Route" : "Upstream"} ${name}`;
      /** @type {Bulkhead["held_back"]} */
      const culprits = concurrency.held_back;
      const causes = culprits.map((each) => `The ${each.kind} ${each.name} ${each.reason}.`).join(" ");
      const title = `${subject} ${causes ? "holds back some requests" : "is overloaded"}: ${rate(all)} shed`;
      const detail = `${causes || `It takes ${concurrency.limit} at once.`} Shed by priority: ${byPriority}.`;
      yield { key: `shed ${kind} ${name}`, tone: "refused", title, detail, action: linkTo("upstreams") };
    }
  }
  const own = shedding((each) => each.shed);
  const detail = `It is short of memory, files or CPU. Shed by priority: ${own.byPriority}.`;
  if (own.all > 0) yield { key: "shed", tone: "refused", title: `The gateway itself sheds ${rate(own.all)}`, detail };
}

/** @type {Check} */
function* degradation(status) {
  for (const [name, { enabled, triggered, percent }] of Object.entries(status.flags)) {
    if (!enabled || status.overrides[`flags/${name}`]?.change.flag?.enabled) continue;
    yield {
      key: `flag ${name}`,
      tone: "degraded",
      title: `Flag ${name} is on for ${percent}% of callers`,
      detail: triggered ? "Its trigger turned it on." : "The config turns it on.",
      action: button("Turn off", name, () => setFlag(status, name, { enabled: false })),
    };
  }
  for (const [route, { waiting, dead }] of Object.entries(status.queue)) {
    const title = `The queue of ${route} holds ${counted(waiting + dead, "request")}`;
    const detail = `${number(waiting)} to be delivered, ${number(dead)} given up as dead letters.`;
    const tone = dead > 0 ? "failed" : "degraded";
    if (waiting + dead > 0) yield { key: `queue ${route}`, tone, title, detail, action: linkTo("queue") };
  }
}

/** @type {Check} */
function* housekeeping({ ready, config, stores, rules_from, fleet }) {
  const [error] = config.last_reload?.errors ?? [];
  if (error) {
    const title = "The config did not reload; the old rules stay in force";
    yield { key: "reload", tone: "failed", title, detail: error, action: button("Reload", config.file, reload) };
  }
  for (const [name, { up, error }] of Object.entries(stores)) {
    if (!up) yield { key: `store ${name}`, tone: "failed", title: `Store ${name} is down`, detail: error ?? "" };
  }
  for (const [name, { error }] of Object.entries(rules_from)) {
    if (error) yield { key: `source ${name}`, tone: "failed", title: `Rule source ${name} fails`, detail: error };
  }
  const others = fleet?.gateways.filter((each) => each.config_version !== config.version) ?? [];
  if (others.length > 0) {
    const [title, detail] = [
      "The fleet's configs differ",
      `Not as here: ${others.map(({ name }) => name).join(", ")}.`,
    ];
    yield { key: "fleet", tone: "degraded", title, detail, action: linkTo("fleet") };
  }
  if (!ready) yield { key: "draining", tone: "degraded", title: "This gateway is draining", detail: "It will stop." };
}

/** In an order that does not depend on the figures, so that a button stays where it is. @param {Status} status */
export function findings(status) {
  const checks = [housekeeping, breakers, lostServers, overload, limits, degradation, troubledRoutes, overrideFindings];
  return checks.flatMap((check) => [...check(status)]).sort((a, b) => ORDER.indexOf(a.tone) - ORDER.indexOf(b.tone));
}
