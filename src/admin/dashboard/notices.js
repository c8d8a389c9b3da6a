// Word of how a change went, with the way back.

import { explain } from "./api.js";
import { byId, h } from "./dom.js";
import { chooseAndRead } from "./state.js";

const SHOWN_MS = { plain: 5000, important: 20_000 };
/** What cannot be undone once the gateway has it is held back for this long. */
export const GRACE_SECONDS = 5;

/**
 * @param {Tone} tone
 * @param {string} text
 * @param {() => Promise<unknown>} [undo]
 */
export function notify(tone, text, undo) {
  const onclick = async () => {
    dismiss();
    await undo?.().then(() => notify("passed", "That is undone."), notifyOfError);
    chooseAndRead({});
  };
  const notice = h(`p.${tone}`, {}, text, undo && h("button", { type: "button", onclick }, "Undo"));
  const dismiss = () => {
    if (notice.contains(document.activeElement)) byId("panels", HTMLElement).focus({ preventScroll: true });
    notice.remove();
  };
  byId("notices", HTMLElement).append(notice);
  setTimeout(dismiss, undo || tone === "failed" ? SHOWN_MS.important : SHOWN_MS.plain);
  return dismiss;
}

/** @param {unknown} error */
export function notifyOfError(error) {
  notify("failed", explain(error));
}

/** @type {(done: string, answer: {saved?: boolean}, undo?: () => Promise<unknown>) => void} */
export function notifyOfChange(done, { saved }, undo) {
  if (saved === false) notify("failed", `${done}, but that could not be saved, and ends with a restart.`, undo);
  else notify("passed", `${done}.`, undo);
}

/**
 * Makes a call after a pause in which it can be called off.
 * @param {string} coming What is about to happen.
 * @param {() => Promise<string>} send Gives what has happened.
 * @returns {Promise<void>} When it is done or called off.
 */
export function afterGrace(coming, send) {
  return new Promise((settle) => {
    const timer = setTimeout(async () => {
      dismiss();
      await send().then((done) => notify("passed", `${done}.`), notifyOfError);
      settle();
      chooseAndRead({});
    }, GRACE_SECONDS * 1000);
    const dismiss = notify("changed", `${coming} in ${GRACE_SECONDS} seconds.`, async () => {
      clearTimeout(timer);
      settle();
    });
  });
}
