// Who said what in a transcript: a colour for each speaker, and a name that the user may change.

import { element } from "./dom.js";

// Degrees of hue from one speaker to the next. The golden angle keeps any number of them apart.
const HUE_STEP = 137.5;
const MAX_NAME_CHARS = 64;

export class Speakers {
  // A field for each speaker's name.
  fields = element("div", { className: "row" });
  // By the server's letter: the field, and the labels in the text.
  #speakers = new Map();
  #latest;

  constructor(body) {
    this.body = body;
  }

  // The body's text stays as the command line writes it, a line for each speaker's turn.
  add({ speaker, text }) {
    if (speaker === this.#latest) return this.body.lastChild.append(` ${text}`);
    const { field, labels } = this.#speakers.get(speaker) ?? this.#introduce(speaker);
    const label = element("b", {}, `${this.nameOf(speaker)}:`);
    const turn = element("span", { className: "speaker" }, this.#latest ? "\n" : "", label, ` ${text}`);
    turn.style.setProperty("--hue", field.style.getPropertyValue("--hue"));
    labels.push(label);
    this.body.append(turn);
    this.#latest = speaker;
  }

  nameOf(speaker) {
    return this.#speakers.get(speaker)?.field.value.trim() || speaker;
  }

  #introduce(speaker) {
    const properties = { className: "speaker", placeholder: speaker, maxLength: MAX_NAME_CHARS, dir: "auto" };
    const entry = { field: element("input", { ...properties, ariaLabel: `Name of speaker ${speaker}` }), labels: [] };
    entry.field.style.setProperty("--hue", 200 + HUE_STEP * this.#speakers.size);
    entry.field.oninput = () => entry.labels.forEach((label) => (label.textContent = `${this.nameOf(speaker)}:`));
    this.#speakers.set(speaker, entry);
    this.fields.append(entry.field);
    return entry;
  }
}
