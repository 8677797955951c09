// Pages describe what to show, and `render` changes only what differs, so that focus, selections and typed text stay.
// A string only ever becomes a text node or an attribute's value.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => void)>} Props */
/** @typedef {{ tag: string, props: Props, children: View[] }} Tag */
/** @typedef {Tag | string | false | null | undefined} View An absent view keeps its slot among its siblings. */

const SVG = 'http://www.w3.org/2000/svg';
/** The characters that would be invisible, or would reverse the text around them. */
const HIDDEN = /(?![\t\r\n])[\p{Cc}\p{Bidi_Control}]/gu;

/** @type {WeakMap<Node, Props>} */
const rendered = new WeakMap();

/**
 * @param {string} tag The name, with any classes, as in `p.note`.
 * @param {Props} [props] Attributes, and handlers such as `onclick`.
 * @param {(View | View[])[]} children
 * @returns {Tag}
 */
export function h(tag, props = {}, ...children) {
  const [name, ...classes] = tag.split('.');
  return { tag: name, props: { class: classes.join(' ') || undefined, ...props }, children: children.flat() };
}

/**
 * @param {Element} parent
 * @param {View[]} views
 */
export function render(parent, views) {
  const nodes = [...parent.childNodes];
  views.forEach((view, index) => {
    const old = nodes.at(index);
    const node = view && typeof view === 'object' ? element(parent, old, view) : text(old, view || '');
    if (!old) parent.append(node);
    else if (node !== old) old.replaceWith(node);
  });
  nodes.slice(views.length).forEach((node) => node.remove());
}

/**
 * @param {Node | undefined} old
 * @param {string} content
 */
function text(old, content) {
  const node = old instanceof Text ? old : new Text();
  const shown = content.replace(HIDDEN, (it) => `\\u${it.charCodeAt(0).toString(16).padStart(4, '0')}`);
  if (node.data !== shown) node.data = shown;
  return node;
}

/**
 * @param {Element} parent
 * @param {Node | undefined} old
 * @param {Tag} view
 */
function element(parent, old, { tag, props, children }) {
  const isKept = old instanceof Element && old.localName === tag;
  const node = isKept ? old : document.createElementNS(tag === 'svg' ? SVG : parent.namespaceURI, tag);
  const before = rendered.get(node) ?? {};
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    if (name.startsWith('on') || name === 'checked') Reflect.set(node, name, value ?? null);
    else if (value === before[name]) continue;
    else if (value === undefined || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? '' : String(value));
  }
  rendered.set(node, props);
  render(node, children);
  return node;
}

/** @param {string} selector The selector of an element in index.html. */
export function part(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/**
 * The fields of the form whose handler has the event.
 * @param {Event} event
 */
export function fields(event) {
  const form = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
  return /** @type {Record<string, string>} */ (Object.fromEntries(form));
}
