// Chooses a voice, and adds, replaces and deletes stored ones.

import { call, json, markStale, showFailure } from "./api.js";
import { $, element, keepingFocus, note, offer, onSingleClick } from "./dom.js";

const DEFAULT = "default";

let cloners = [];
let voices = [];
let isAdding = false;

const stored = () => voices.filter(({ model }) => !model);
const modelClones = () => cloners.includes($("speak-model").value);
const isStoredChosen = () => stored().some(({ id }) => id === $("voice").value);

export function showVoices(models, all) {
  cloners = models.filter((model) => model.clones).map(({ id }) => id);
  voices = all;
  $("clone").hidden = cloners.length === 0;
  $("no-cloning").hidden = cloners.length > 0;
  showStored();
  offerVoices();
}

// The rows are made anew, so the focus goes to the button that takes the old one's place.
function showStored() {
  const buttons = (rows) => rows.flatMap((row) => [...row.querySelectorAll("button")]);
  const place = buttons([$("stored")]).indexOf(document.activeElement);
  const rows = stored().map(storedRow);
  const heirs = [buttons(rows)[place], buttons(rows).at(-1), $("cloning").firstElementChild];
  keepingFocus(heirs, () => $("stored").replaceChildren(...rows));
}

function offerVoices() {
  const chosen = $("speak-model").value;
  const speakers = voices.filter(({ id, model }) => model === chosen && id !== chosen);
  const cloned = cloners.length ? stored() : [];
  const choices = [...speakers.map(({ id, name }) => [name, id]), ...cloned.map(({ id }) => [id, id])];
  offer("voice", [["Default", DEFAULT], ...choices], DEFAULT);
}

// A stored voice takes a model that clones along with it.
function followVoice() {
  if (!isStoredChosen() || modelClones()) return;
  $("speak-model").value = cloners[0];
  offerVoices();
}

function followModel() {
  if (isStoredChosen() && !modelClones()) $("voice").value = DEFAULT;
  offerVoices();
}

function storedRow({ id, name }) {
  const button = (verb, onclick) =>
    element("button", { type: "button", ariaLabel: `${verb} ${name}`, onclick }, verb);
  const replace = button("Replace", () => {
    $("clone").elements.name.value = name;
    $("clone").elements.audio_sample.focus();
    note("voice-note", `Choose the new recording of ${name}, and press Add voice`);
  });
  // A voice whose name is reserved has another id, and can't be stored again under that name.
  replace.hidden = cloners.length === 0 || id !== name;
  const label = element("span", { className: "grow", dir: "auto" }, name);
  return element("li", { className: "row" }, label, replace, button("Delete", () => remove(name)));
}

async function add(event) {
  event.preventDefault();
  if (isAdding) return;
  const body = new FormData($("clone"));
  const send = () => json("v1/audio/voices", { method: "POST", body });
  // A disabled button would lose the focus.
  $("add-voice").ariaDisabled = isAdding = true;
  note("voice-note", "Adding the voice…");
  try {
    const voice = await send().catch((error) => {
      if (error.status !== 409) throw error;
      if (!confirm(`Replace the voice ${body.get("name")}? Its old recording will be lost.`)) return;
      body.append("overwrite", "true");
      return send();
    });
    if (!voice) return note("voice-note", "Kept the old voice");
    voices = [...voices.filter(({ id }) => id !== voice.id), voice];
    offerVoices();
    $("voice").value = voice.id;
    followVoice();
    $("clone").reset();
    note("voice-note", `${body.has("overwrite") ? "Replaced" : "Added"} the voice ${voice.name}`);
    markStale();
  } catch (error) {
    showFailure("voice-note", error);
  } finally {
    $("add-voice").ariaDisabled = isAdding = false;
  }
}

async function remove(name) {
  if (!confirm(`Delete the voice ${name}? This can't be undone.`)) return;
  try {
    await call(`v1/audio/voices/${encodeURIComponent(name)}`, { method: "DELETE" });
    note("voice-note", `Deleted the voice ${name}`);
  } catch (error) {
    showFailure("voice-note", error);
  }
  markStale();
}

$("voice").onchange = followVoice;
$("speak-model").onchange = followModel;
$("clone").onsubmit = add;
// A single click goes on to submit the form.
onSingleClick("add-voice", () => {});
