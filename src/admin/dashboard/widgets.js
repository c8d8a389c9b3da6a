// The pieces that panels are made of.

import { h } from "./dom.js";
import { chosen } from "./state.js";
import { counted } from "./words.js";

/** @type {(id: string, title: string, tools: Child, ...body: Child[]) => Element} */
export function panel(id, title, tools, ...body) {
  const head = h("div.head", {}, h("h2", { id: `${id}-title` }, title), tools);
  return h("section.panel", { id, tabindex: -1, "data-key": id, "aria-labelledby": `${id}-title` }, head, body);
}

/** @type {(items: Child[]) => Element} */
export function list(items) {
  return h("ul.list", {}, items);
}

/** A named thing, its state and its controls on one line, and anything more below.
 * @type {(name: string, beside: Child, ...below: Child[]) => Element} */
export function item(name, beside, ...below) {
  return h("li", { "data-key": name }, h("div.line", {}, h("h3", {}, name), beside), below);
}

/** @type {(tone: Tone, text: string) => Element} */
export function pill(tone, text) {
  return h(`span.pill.${tone}`, {}, text);
}

/** @param {Child} text */
export function note(text) {
  return Boolean(text) && h("p.quiet", {}, text);
}

/** `subject` tells it from its like for those who cannot see the row.
 * @type {(text: string, subject: string, onclick: () => unknown) => Element} */
export function button(text, subject, onclick) {
  return h("button", { type: "button", "aria-label": `${text}: ${subject}`, onclick }, text);
}

/** @type {(label: string, options: [text: string, isChosen: boolean, onclick: () => unknown][]) => Element} */
export function segments(label, options) {
  const buttons = options.map(([text, isChosen, onclick]) =>
    h("button", { type: "button", "aria-pressed": String(isChosen), onclick }, text),
  );
  return h("div.segments", { role: "group", "aria-label": label }, buttons);
}

/** A labelled input for a dialog.
 * @type {(label: string, name: string, value: string, more?: Named<string | number | boolean>) => Element} */
export function field(label, name, value, more) {
  return h("label.field", {}, label, h("input", { name, value, autocomplete: "off", required: true, ...more }));
}

/** @type {(label: string, name: string, value: string, options: [value: string, text: string][]) => Element} */
export function menu(label, name, value, options) {
  const items = options.map(([own, text]) => h("option", { value: own, selected: own === value }, text));
  return h("label.field", {}, label, h("select", { name }, items));
}

/** On a phone there are no columns, so each cell shows its own heading. @type {(heading: string, content: Child) => Element} */
export function cell(heading, content) {
  return content ? h("td", { "data-heading": heading }, content) : h("td.blank", {}, "–");
}

/** @type {(headings: string[], rows: Child[]) => Element} */
export function table(headings, rows) {
  const cells = headings.map((heading) => h("th", { scope: "col" }, heading));
  return h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, cells)), h("tbody", {}, rows)));
}

/**
 * The things of one kind that the gateway has listed, in order of name, and a note if there are more or none.
 * @type {<K extends Listing>(status: Status, kind: K, noun: string) => {entries: [string, Status[K][string]][], rest: Child}}
 */
export function listed(status, kind, noun) {
  const entries = Object.entries(status[kind]).sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
  const left = status.matches[kind] - entries.length;
  if (left > 0)
    return { entries, rest: note(`${counted(left, `more ${noun}`)}, none of them worse. Search to see one.`) };
  return { entries, rest: entries.length === 0 && note(chosen.find ? `No ${noun} matches.` : `No ${noun} is set up.`) };
}
