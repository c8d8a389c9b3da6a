// Builds elements, and brings the page into line with them in place, so that focus, scrolling and what was typed
// all live through a refresh. Text only ever becomes text nodes and attribute values.

/** @typedef {Named<string | number | boolean | undefined | ((event: never) => unknown)>} Properties */

const SVG_TAGS = new Set(["svg", "path", "rect"]);
const HANDLERS = ["onclick", "oninput", "onkeydown", "onpointerdown", "onpointermove", "onpointerleave", "onblur"];

/**
 * @param {string} selector A tag and its classes, such as `span.pill`.
 * @param {Properties} properties Attributes and event handlers. `data-key` tells an element from its siblings.
 * @param {Child[]} children
 */
export function h(selector, properties = {}, ...children) {
  const [tag = "", ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(properties)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  element.append(...nodesOf(children));
  return element;
}

/** @type {(child: Child) => Node[]} */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (!child) return [];
  return [typeof child === "string" ? document.createTextNode(child) : child];
}

/** @type {(parent: Element, children: Child) => void} */
export function show(parent, children) {
  const restoreFocus = rememberFocus();
  arrange(parent, nodesOf(children));
  restoreFocus();
}

/** Returns a function that gives a lost focus back to this element, or to its panel if the element is gone. */
export function rememberFocus() {
  const { activeElement } = document;
  const places = [activeElement, activeElement?.closest("section"), activeElement?.closest("main")];
  return () => {
    const place = places.find((each) => each?.isConnected);
    const isLost = document.activeElement === document.body || !document.activeElement?.checkVisibility();
    if (isLost && place instanceof HTMLElement) place.focus({ preventScroll: true });
  };
}

/** @param {Node} node */
function identity(node) {
  return `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
}

/** @type {(parent: Element, wanted: Node[]) => void} */
function arrange(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((model) => {
    const kept = spare.get(identity(model))?.shift();
    if (kept) copy(model, kept);
    return kept ?? model;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  /** @type {Node | null} */
  let next = null;
  for (const node of nodes.reverse()) {
    // Moving an element would blur it, so the others move around the one that has the focus.
    if (node.contains(document.activeElement)) while (node.nextSibling !== next) parent.prepend(node.nextSibling ?? "");
    else if (node.parentNode !== parent || node.nextSibling !== next) parent.insertBefore(node, next);
    next = node;
  }
}

/** @type {(model: Node, node: Node) => void} */
function copy(model, node) {
  if (!(model instanceof Element && node instanceof Element)) {
    if (node.nodeValue !== model.nodeValue) node.nodeValue = model.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of model.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  for (const name of HANDLERS) Reflect.set(node, name, Reflect.get(model, name));
  arrange(node, [...model.childNodes]);
}

/** @type {<T extends Element>(id: string, type: new () => T) => T} */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new Error(`the page has no #${id}`);
}
