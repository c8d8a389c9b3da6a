// The queue's backlog, and its dead letters.

import { call } from "./api.js";
import { confirm } from "./confirm.js";
import { h } from "./dom.js";
import { afterGrace, GRACE_SECONDS } from "./notices.js";
import { chooseAndRead, chosen, known, LETTERS_PER_PAGE } from "./state.js";
import { button, item, list, note, panel, pill } from "./widgets.js";
import { clock, counted, dotted, number } from "./words.js";

const GRACE = `You can call it off for ${GRACE_SECONDS} seconds, and it is not done if you close the page before then.`;

/** What has been confirmed but not yet sent: the IDs of letters, or `all`. @type {Set<number | "all">} */
const pending = new Set();

/** @type {(key: number | "all", coming: string, send: () => Promise<string>) => Plan["run"]} */
function once(key, coming, send) {
  return async () => {
    pending.add(key);
    afterGrace(coming, send).then(() => pending.delete(key));
  };
}

/** @param {DeadLetter} letter */
function retry({ id, method, path, reason, overtaken }) {
  const url = `queue/dead_letters/${id}/retry?overwrite=${overtaken}`;
  const run = once(id, `Request ${id} is retried`, () =>
    call("POST", url).then(() => `Request ${id} is back on the queue`),
  );
  const effects = [{ what: `${method} ${path}`, before: "dead letter", after: "sent again" }];
  const notes = [
    reason && `It was given up because ${reason}.`,
    overtaken && "A later write to its resource has gone through, and this one may overwrite that.",
    GRACE,
  ];
  confirm({
    title: `Retry request ${id}`,
    verb: "Retry",
    isDangerous: overtaken,
    plan: async () => ({ effects, notes, run }),
  });
}

/** @param {DeadLetter} letter */
function drop({ id, method, path }) {
  const url = `queue/dead_letters/${id}`;
  const run = once(id, `Request ${id} is erased`, () => call("DELETE", url).then(() => `Request ${id} is dropped`));
  const effects = [{ what: `${method} ${path}`, before: "dead letter", after: "erased for good" }];
  const plan = async () => ({ effects, notes: ["Its client was told that it was accepted.", GRACE], run });
  confirm({ title: `Drop request ${id}`, verb: "Drop", isDangerous: true, plan });
}

function retryAll() {
  const path = `queue/dead_letters/retry?find=${encodeURIComponent(chosen.letterFilter)}`;
  const plan = async () => {
    /** @type {{retried: number, overtaken: number, through: number | null}} */
    const { retried, overtaken, through } = await call("POST", `${path}&dry_run=true`);
    // Letters that die after this count are not part of what is confirmed.
    const send = async () => {
      const done = await call("POST", `${path}&through=${through}`);
      return `${counted(done.retried, "request")} went back on the queue`;
    };
    const effects = [{ what: counted(retried, "request"), before: "dead letters", after: "sent again" }];
    const notes = [
      "Check their reasons first: one that may have arrived would be acted on twice.",
      overtaken > 0 && `This leaves out ${counted(overtaken, "request")} that a later write has overtaken.`,
      GRACE,
    ];
    return retried > 0
      ? { effects, notes, run: once("all", `Retrying ${counted(retried, "request")}`, send) }
      : { run: null };
  };
  const title = chosen.letterFilter
    ? `Retry the dead letters that match “${chosen.letterFilter}”`
    : "Retry all dead letters";
  confirm({ title, verb: "Retry", plan });
}

/** @param {DeadLetter} letter */
function letterItem(letter) {
  const { id, route, method, path, accepted, reason, answer } = letter;
  const about = [
    h("code", {}, `${method} ${path}`),
    note(dotted(`#${id}`, route, clock(accepted), reason)),
    answer && h("pre", {}, `${answer.status} ${answer.body ?? ""}`),
  ];
  const controls = [
    button("Retry…", `request ${id}`, () => retry(letter)),
    button("Drop…", `request ${id}`, () => drop(letter)),
  ];
  const isPending = pending.has(id) || pending.has("all");
  return h("li.line", { "data-key": id }, h("div", {}, about), isPending ? pill("changed", "one moment") : controls);
}

function deadLetters() {
  const [{ letterPages, letterFilter }, letters] = [chosen, known.deadLetters.slice(0, LETTERS_PER_PAGE)];
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) =>
    chooseAndRead({ letterFilter: target.value.trim(), letterPages: [] });
  const label = "Filter by route, path or reason";
  const filter = h("input", { type: "search", value: letterFilter, placeholder: label, "aria-label": label, oninput });
  const last = known.deadLetters.length > LETTERS_PER_PAGE && letters.at(-1)?.id;
  /** @type {(text: string, pages: number[] | false) => Element} */
  const turn = (text, pages) => {
    const onclick = () => pages && chooseAndRead({ letterPages: pages });
    // A disabled button would lose the focus.
    return h("button", { type: "button", "aria-disabled": String(!pages), onclick }, text);
  };
  const pager = h(
    "div.segments",
    { role: "group", "aria-label": `Page ${letterPages.length + 1} of the dead letters` },
    turn("Older", letterPages.length > 0 && letterPages.slice(0, -1)),
    turn("Newer", last && last !== letterPages.at(-1) ? [...letterPages, last] : false),
  );
  const all = !pending.has("all") && button("Retry all…", "dead letters", retryAll);
  const page = letters.length > 0 ? h("ul.list.letters", {}, letters.map(letterItem)) : note("No dead letter matches.");
  return [h("div.line", { "data-key": "tools" }, filter, pager, all), page];
}

/** @param {Status} status */
export function queuePanel(status) {
  const depths = Object.entries(status.queue).filter(([, { waiting, dead }]) => waiting + dead > 0);
  const routes = depths.map(([route, { waiting, dead }]) =>
    item(route, [
      dead > 0 && pill("failed", counted(dead, "dead letter")),
      pill(waiting > 0 ? "degraded" : "idle", `${number(waiting)} waiting`),
    ]),
  );
  const body = [list(routes), depths.some(([, { dead }]) => dead > 0) && deadLetters()];
  const hasQueue = Object.keys(status.queue).length > 0;
  return hasQueue && panel("queue", "Queue", depths.length === 0 && note("It is empty."), depths.length > 0 && body);
}
