// Pages describe what they show, and `render` changes only the nodes that differ. So a refresh keeps focus,
// scrolling, a selection and what has been typed. Text only ever becomes a text node, never markup.

/**
 * An attribute's value, a handler for a name such as `onclick`, or the properties of `style`.
 * A `key` tells an element from its siblings, wherever it moves among them.
 * @typedef {string | number | boolean | ((event: any) => void) | Record<string, string>} Prop
 * @typedef {{ tag: string, props: Record<string, Prop>, children: Child[] }} Shape
 * @typedef {Shape | string | null | false} Child
 */

const SVG_TAGS = new Set(["svg", "path", "rect"]);

/**
 * What each node was last made to look like.
 * @type {WeakMap<Node, { identity: string, props: Shape["props"] }>}
 */
const drawn = new WeakMap();

/**
 * @param {string} tag
 * @param {Shape["props"]} props
 * @param {Child[]} children
 * @returns {Shape}
 */
export function h(tag, props = {}, ...children) {
  return { tag, props, children };
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {string} name
 * @param {Prop} value
 */
function setProp(element, name, value) {
  if (name.startsWith("on")) {
    Reflect.set(element, name, typeof value === "function" ? value : null);
  } else if (typeof value === "object") {
    // The content security policy forbids the attribute.
    Object.assign(element.style, value);
  } else if (typeof value === "boolean") {
    element.toggleAttribute(name, value);
  } else if (name !== "key") {
    element.setAttribute(name, String(value));
  }
}

/** @param {Child} child */
function create(child) {
  if (!child || typeof child === "string") return new Text();
  if (!SVG_TAGS.has(child.tag)) return document.createElement(child.tag);
  return document.createElementNS("http://www.w3.org/2000/svg", child.tag);
}

/**
 * A child that is absent is an empty text, so that its siblings keep their places.
 * @param {Node} node
 * @param {Child} child
 * @param {string} identity
 */
function update(node, child, identity) {
  if (!child || typeof child === "string") {
    if (node.nodeValue !== (child || "")) node.nodeValue = child || "";
    return drawn.set(node, { identity, props: {} });
  }
  const element = /** @type {HTMLElement} */ (node);
  const before = drawn.get(node)?.props ?? {};
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (before[name] !== child.props[name]) setProp(element, name, child.props[name] ?? false);
  }
  updateChildren(element, child.children);
  return drawn.set(node, { identity, props: child.props });
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
function updateChildren(parent, children) {
  const spare = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.identity, node]));
  const nodes = children.map((child, index) => {
    const { tag, props } = child && typeof child === "object" ? child : h("text");
    const identity = "key" in props ? `${tag} key ${props.key}` : `${tag} at ${index}`;
    const node = spare.get(identity) ?? create(child);
    spare.delete(identity);
    update(node, child, identity);
    return node;
  });
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function render(parent, ...children) {
  const focused = document.activeElement;
  updateChildren(parent, children);
  // An element that has changed places has lost the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}
