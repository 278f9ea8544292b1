// The text of one file, recording or run of live captions, and the state of the job that writes it.

import { element } from "./dom.js";

// The fields that outlive a reload, beside the text.
const STORED = ["name", "stem", "isSpoken", "isSaved", "isWhole", "reached", "warnings", "subtitles", "turns"];

export const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

// Fires `change` at each update.
export class Transcript extends EventTarget {
  body = element("div");
  // `stem` names the files that are saved.
  name;
  stem;
  // It came from the microphone, so it can't be made again.
  isSpoken = false;
  isSaved = false;
  isWhole = false;
  // The seconds of audio that the text covers.
  reached = 0;
  warnings = [];
  // The server's files by extension; or, for captions, the turns to make them of.
  subtitles;
  turns;
  // Who said what, if that was asked for.
  speakers;
  // The file that Record made.
  recording;

  note = "";
  isError = false;
  isRunning = false;
  // From 0 to 1, if it is known.
  progress;
  // What the buttons of these names do, while they can.
  cancel;
  retry;

  constructor({ text = "", ...fields }) {
    super();
    this.body.textContent = text;
    Object.assign(this, fields);
  }

  static ofFile({ name }) {
    return new Transcript({ name, stem: name.replace(/(?<=.)\.\w+$/, "") });
  }

  static ofMicrophone(kind, began, fields) {
    const name = `${kind} at ${began.toLocaleTimeString()}`;
    const stem = `${kind.toLowerCase()}-${began.toTimeString().slice(0, 8).replaceAll(":", "")}`;
    return new Transcript({ name, stem, isSpoken: true, ...fields });
  }

  get text() {
    return this.body.textContent;
  }

  get isEmpty() {
    return !this.text && !this.recording;
  }

  get isOnlyCopy() {
    return this.isSpoken && !this.isSaved && !this.isEmpty;
  }

  update(fields) {
    Object.assign(this, fields);
    this.dispatchEvent(new Event("change"));
  }

  report(note, isError = false) {
    this.update({ note, isError });
  }

  toJSON() {
    return Object.fromEntries([...STORED, "text"].map((key) => [key, this[key]]));
  }
}
