// Helpers for the document. Whatever comes from a user or the server is set as text, never as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function note(id, text, isError = false) {
  // A screen reader would say the same text again.
  if ($(id).textContent !== text) $(id).textContent = text;
  $(id).classList.toggle("error", isError);
}

export function showList(id, texts) {
  if ($(id).textContent === texts.join("")) return;
  $(id).replaceChildren(...texts.map((text) => element("li", {}, text)));
}

// If `change` hides or removes the control that has the focus, the first of `heirs` on show gets it.
export function keepingFocus(heirs, change) {
  const focused = document.activeElement;
  change();
  if (!focused.checkVisibility()) heirs.find((heir) => heir?.checkVisibility())?.focus({ preventScroll: true });
}

export function setLive(id, label, isLive) {
  $(id).textContent = label;
  $(id).classList.toggle("live", isLive);
}

// The second click of a double click would undo or repeat the first, so it is ignored.
export function onSingleClick(id, handle) {
  $(id).onclick = (event) => (event.detail > 1 ? event.preventDefault() : handle(event));
}

// Each choice is a label and a value. The user's choice is kept if it is still on offer.
export function offer(id, choices, fallback) {
  const select = $(id);
  const shown = [...select.options].map(({ label, value }) => [label, value]);
  if (JSON.stringify(shown) === JSON.stringify(choices)) return;
  const chosen = choices.some(([, value]) => value === select.value) ? select.value : fallback;
  select.replaceChildren(...choices.map(([label, value]) => new Option(label, value, false, value === chosen)));
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const secondsSince = (began) => ((performance.now() - began) / 1000).toFixed(1);
