// Views describe elements, and `render` changes only what differs, so a refresh keeps focus and selection.
// Whatever is not a Tag becomes a text node: no string is ever parsed as markup.

const SVG = "http://www.w3.org/2000/svg";

/** @typedef {Record<string, any>} Props */

export class Tag {
  /** @param {string} name @param {Props} props @param {Child[]} children */
  constructor(name, props, children) {
    this.name = name;
    this.props = props;
    this.children = children;
  }
}

/**
 * @param {string} selector An element's name and its classes, as in `td.numeric`.
 * @param {Props} props Attributes, `on…` handlers, a `style` object, and a `key` that identifies a row.
 * @param {Child[]} children
 */
export function h(selector, props, ...children) {
  const [name, ...classes] = selector.split(".");
  if (props.class) classes.push(props.class);
  return new Tag(name, { ...props, class: classes.join(" ") || null }, children);
}

/** @type {WeakMap<Node, {identity: string, props: Props}>} */
const drawn = new WeakMap();

/** @param {Element} parent @param {Child} content */
export function render(parent, content) {
  const unused = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.identity ?? node, node]));
  const wanted = flatten(content).map((child, place) => {
    const identity = child instanceof Tag ? `${child.name} ${child.props.key ?? place}` : `#text ${place}`;
    const node = unused.get(identity) ?? create(child, parent);
    unused.delete(identity);
    if (child instanceof Tag) update(/** @type {HTMLElement} */ (node), child);
    else if (node.nodeValue !== child) node.nodeValue = child;
    drawn.set(node, { identity, props: child instanceof Tag ? child.props : {} });
    return node;
  });
  const kept = new Set(wanted);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** An absent child keeps its place, so that its siblings keep theirs. @param {Child} child @returns {(Tag | string)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (child instanceof Tag) return [child];
  return [child == null || child === false ? "" : String(child)];
}

/** @param {Tag | string} child @param {Element} parent */
function create(child, parent) {
  if (!(child instanceof Tag)) return document.createTextNode("");
  const isDrawing = child.name === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, child.name) : document.createElement(child.name);
}

/** @param {HTMLElement} element @param {Tag} tag */
function update(element, { props, children }) {
  const before = drawn.get(element)?.props ?? {};
  // First, as a select's value needs its options.
  render(element, children);
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on")) Reflect.set(element, name, value);
    else if (name === "value") setValue(element, value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value == null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
}

/** Setting an equal value would move the caret. @param {HTMLElement} element @param {unknown} value */
function setValue(element, value) {
  const isField = element.matches("input, select, textarea");
  if (!isField || Reflect.get(element, "value") !== value) Reflect.set(element, "value", value ?? "");
}

/** @param {Event} event */
export function valueOf(event) {
  return /** @type {HTMLInputElement} */ (event.target).value;
}

/** @param {string} selector */
export function find(selector) {
  return /** @type {HTMLElement | null} */ (document.querySelector(selector));
}
