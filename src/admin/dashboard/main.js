// Starts the page, keeps it fresh, and says so when it cannot.

import { call, Refusal, token } from "./api.js";
import { byId, h, show } from "./dom.js";
import { findingsPanel } from "./findings.js";
import { forecastPanel } from "./forecast.js";
import { certificatesPanel, configPanel, describeGateway, eventsPanel, fleetPanel } from "./gateway.js";
import { limitsPanel } from "./limits.js";
import { queuePanel } from "./queue.js";
import { releasesPanel } from "./releases.js";
import { changes, chooseAndRead, known, now, refresh } from "./state.js";
import { demoBar, summary } from "./summary.js";
import { breakersPanel, flagsPanel } from "./switches.js";
import { routesPanel, trafficPanel } from "./traffic.js";
import { upstreamsPanel } from "./upstreams.js";
import { clock } from "./words.js";

const POLL_MS = 1000;

const [panels, alarm] = [byId("panels", HTMLElement), byId("alarm", HTMLElement)];
const [signIn, tokenBox] = [byId("sign-in", HTMLFormElement), byId("token", HTMLInputElement)];
const find = byId("find", HTMLInputElement);

function draw() {
  const { status, report } = known;
  if (!status || !report) return;
  show(byId("gateway", HTMLElement), describeGateway(status));
  show(panels, [
    demoBar(status),
    summary(report),
    findingsPanel(report),
    trafficPanel(),
    releasesPanel(status),
    routesPanel(status),
    eventsPanel(),
    queuePanel(status),
    h("div.column", {}, limitsPanel(status), flagsPanel(status)),
    h("div.column", {}, breakersPanel(status), configPanel(status), certificatesPanel(status), forecastPanel()),
    h("div.column", {}, upstreamsPanel(status)),
    fleetPanel(status),
  ]);
}

function askForToken() {
  show(byId("token-error", HTMLElement), token.get() !== null && "That is not the token.");
  token.forget();
  show(alarm, []);
  [signIn.hidden, panels.hidden, document.title] = [false, true, "Tidegate"];
  tokenBox.focus();
}

/** A hidden tab shows only its title, so it asks only for that. @returns {Promise<Report | null>} */
async function readReport() {
  if (document.hidden) return call("GET", "findings?most=1");
  await refresh();
  return known.report;
}

async function update() {
  try {
    document.title = `${(await readReport())?.verdict.text} · Tidegate`;
    show(alarm, []);
    [signIn.hidden, panels.hidden] = [true, false];
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) return askForToken();
    const age = known.status ? ` What you see is from ${clock(now())}.` : "";
    show(alarm, `${error instanceof Refusal ? error.message : "The gateway cannot be reached."}${age} Trying again.`);
    document.title = "No answer · Tidegate";
  }
}

async function poll() {
  if (signIn.hidden || token.get() !== null) await update();
  setTimeout(poll, POLL_MS);
}

/** @param {string | null} theme */
function setTheme(theme) {
  if (theme) document.documentElement.setAttribute("data-theme", theme);
}

byId("theme", HTMLButtonElement).onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.getAttribute("data-theme") ?? system) === "dark" ? "light" : "dark";
  localStorage.setItem("tidegate-theme", theme);
  setTheme(theme);
};
signIn.onsubmit = (event) => {
  event.preventDefault();
  token.set(tokenBox.value.trim());
  signIn.reset();
  update();
};
find.oninput = () => chooseAndRead({ find: find.value.trim().toLowerCase() });
document.addEventListener("visibilitychange", () => !document.hidden && signIn.hidden && update());
// A tab that the browser has frozen learns nothing more, so its title must not vouch for the gateway.
document.addEventListener("freeze", () => {
  document.title = "Tidegate";
});
changes.addEventListener("change", draw);
setTheme(localStorage.getItem("tidegate-theme"));
poll();
