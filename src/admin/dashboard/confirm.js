// The one way to change live traffic: a dialog that shows what will change, and does it once when it is confirmed.

import { explain, Refusal } from "./api.js";
import { byId, h, rememberFocus, show } from "./dom.js";
import { notify } from "./notices.js";
import { chooseAndRead } from "./state.js";
import { note } from "./widgets.js";

/** The dialog cannot be confirmed sooner than this, so the second tap of a double tap does nothing. */
const READING_MS = 500;

const [dialog, form] = [byId("confirm", HTMLDialogElement), byId("confirm-form", HTMLFormElement)];
const [apply, cancel] = [byId("apply", HTMLButtonElement), byId("cancel", HTMLButtonElement)];
const [planBox, errorBox] = [byId("confirm-plan", HTMLElement), byId("confirm-error", HTMLElement)];

/** @param {Plan} plan */
function describe({ effects = [], notes = [], run }) {
  const rows = effects.map(({ what, before, after }) =>
    h("li", {}, h("span.quiet", {}, what), h("span", {}, `${before} → `, h("b", {}, after))),
  );
  return [rows.length > 0 && h("ul.effects", {}, rows), run ? notes.map(note) : note("Nothing would change.")];
}

/** Stands for the form as it is now. A plan that was asked for under an older one is discarded. */
let draft = Symbol();

/** @param {Act} act */
export function confirm({ title, verb, fields, isDangerous = false, plan }) {
  const restoreFocus = rememberFocus();
  const reading = new Promise((done) => setTimeout(done, READING_MS));
  /** @type {Plan["run"]} */
  let run = null;
  const startDraft = () => {
    [draft, run, apply.disabled] = [Symbol(), null, true];
    return draft;
  };
  const replan = async () => {
    const own = startDraft();
    const values = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
    try {
      const planned = await plan(values);
      if (own === draft) show(planBox, describe(planned));
      await reading;
      if (own === draft) [run, apply.disabled] = [planned.run, !planned.run];
    } catch (error) {
      const why = error instanceof Refusal ? error.message : "The gateway did not answer.";
      if (own === draft) show(planBox, h("p.problem", {}, why));
    }
  };
  form.oninput = () => {
    show(errorBox, []);
    replan();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const confirmed = run;
    if (!confirmed) return;
    const own = startDraft();
    // Editing now would start a second plan, which could be confirmed while the first is on its way.
    form.inert = true;
    try {
      await confirmed();
      if (own === draft) dialog.close();
    } catch (error) {
      if (own === draft) {
        form.inert = false;
        show(errorBox, explain(error));
        cancel.focus();
        replan();
      } else notify("failed", explain(error));
    }
    chooseAndRead({});
  };
  dialog.onclose = () => {
    // The event comes a moment after the closing, and by then the dialog may be open for the next change.
    if (dialog.open) return;
    startDraft();
    restoreFocus();
  };

  show(byId("confirm-title", HTMLElement), title);
  byId("confirm-fields", HTMLElement).replaceChildren(h("div.fields", {}, fields));
  show(planBox, note("Working out what would change…"));
  show(errorBox, []);
  [apply.textContent, apply.className, form.inert] = [verb, isDangerous ? "danger" : "primary", false];
  dialog.showModal();
  replan();
}

cancel.onclick = () => dialog.close();

// The second click of a double click, or a held key, may meet a button that was not there for the first.
document.addEventListener("click", (event) => event.detail > 1 && ignoreOnButton(event), { capture: true });
document.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());

/** @param {Event} event */
function ignoreOnButton(event) {
  if (!(event.target instanceof Element && event.target.closest("button:not(.segments *)"))) return;
  event.preventDefault();
  event.stopPropagation();
}
