// Building blocks. Text reaches the document only as text nodes.

/** @typedef {Node | string | number | null} Content */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...Content} content
 * @returns {HTMLElementTagNameMap[Tag]}
 */
function make(tag, className, ...content) {
  const element = document.createElement(tag);
  element.className = className;
  for (const part of content) {
    element.append(typeof part === "number" ? part.toLocaleString("en") : (part ?? ""));
  }
  return element;
}

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * @param {string} className
 * @param {Content} label
 * @param {() => void} act
 * @returns {HTMLButtonElement}
 */
function button(className, label, act) {
  const element = make("button", `link ${className}`, label);
  element.addEventListener("click", act);
  return element;
}

/** @type {WeakMap<HTMLElement, string>} */
const shownIn = new WeakMap();

/**
 * Rebuilds an element only if its data has changed, so that a live page keeps what is selected or unfolded.
 * @param {HTMLElement} element
 * @param {unknown} data
 * @param {() => Node[]} build
 */
function fill(element, data, build) {
  const text = JSON.stringify(data);
  if (shownIn.get(element) === text) return;
  shownIn.set(element, text);
  element.replaceChildren(...build());
}
