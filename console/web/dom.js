// The only way in which the console makes elements. A string always becomes text, never markup.

/**
 * @param {Element} element
 * @param {Record<string, unknown>} attributes `onclick` and the like add listeners.
 * @param {Child[]} children
 */
function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name.slice("on".length), (event) => value(event));
    } else if (value !== undefined && value !== null && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  fill(element, children);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, unknown>} [attributes] A string is the class.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  dress(element, typeof attributes === "string" ? { class: attributes } : attributes, children);
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, unknown>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  dress(element, attributes, children);
  return element;
}

/**
 * Replaces an element's children.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  /** @param {Child} child */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child || child === 0) fragment.append(child instanceof Node ? child : String(child));
  };
  add(children);
  element.replaceChildren(fragment);
}

/**
 * Shows what `load` gives, and keeps it up to date for as long as it is on the page.
 * @template Data
 * @param {() => Promise<Data>} load
 * @param {(data: Data) => Child} render
 * @param {number} [everyMs]
 */
export async function live(load, render, everyMs = 3000) {
  const first = await load();
  const region = h("div", "live", render(first));
  let shown = JSON.stringify(first);
  const isInUse = () => {
    const selection = getSelection();
    return region.matches(":active") || (selection?.type === "Range" && selection.containsNode(region, true));
  };
  /** @param {Data} data */
  const show = (data) => {
    if (JSON.stringify(data) === shown || isInUse()) return;
    shown = JSON.stringify(data);
    const controls = () => /** @type {HTMLElement[]} */ ([...region.querySelectorAll("a, button")]);
    const scrollers = () => [...region.querySelectorAll(".scroll")];
    const focused = controls().find((control) => control === document.activeElement);
    const scrolled = scrollers().map((scroller) => scroller.scrollLeft);
    fill(region, render(data));
    for (const [index, scroller] of scrollers().entries()) scroller.scrollLeft = scrolled[index] ?? 0;
    controls()
      .find((control) => control.isEqualNode(focused ?? null))
      ?.focus({ preventScroll: true });
  };
  const refresh = async () => {
    if (!region.isConnected) return;
    if (!document.hidden) {
      const failure = await load().then(show, (/** @type {Error} */ error) => error.message);
      region.classList.toggle("stale", Boolean(failure));
      region.title = failure ?? "";
    }
    setTimeout(refresh, everyMs);
  };
  setTimeout(refresh, everyMs);
  return region;
}

/** Draws the current page anew. */
export function reload() {
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** @param {string} address */
export function go(address) {
  if (location.hash === address) reload();
  else location.hash = address;
}
