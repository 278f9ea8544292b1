// Chooses a voice, and adds, replaces and deletes stored ones.

import { call, json, markStale } from "./api.js";
import { $, element, note, offer, onSingleClick } from "./dom.js";

const DEFAULT = "default";

let cloners = [];
let voices = [];

const stored = () => voices.filter(({ model }) => !model);
const modelClones = () => cloners.includes($("speak-model").value);
const isStoredChosen = () => $("voice").value !== DEFAULT && stored().some(({ id }) => id === $("voice").value);

export function showVoices(models, all) {
  cloners = models.filter((model) => model.clones).map(({ id }) => id);
  voices = all;
  $("clone").hidden = cloners.length === 0;
  $("no-cloning").hidden = cloners.length > 0;
  $("stored").replaceChildren(...stored().map(storedRow));
  offerVoices();
}

function offerVoices() {
  const chosen = $("speak-model").value;
  const speakers = voices.filter(({ id, model }) => model === chosen && id !== chosen);
  const cloned = cloners.length ? stored().filter(({ id }) => id !== DEFAULT) : [];
  const choices = [...speakers, ...cloned].map(({ id, name }) => [name, id]);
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

function storedRow({ name }) {
  const button = (verb, onclick) =>
    element("button", { type: "button", ariaLabel: `${verb} ${name}`, onclick }, verb);
  const replace = button("Replace", () => {
    $("clone").elements.name.value = name;
    $("clone").elements.audio_sample.focus();
    note("voice-note", `Choose the new recording of ${name}, and press Add voice`);
  });
  replace.hidden = cloners.length === 0;
  const label = element("span", { className: "grow", dir: "auto" }, name);
  return element("li", { className: "row" }, label, replace, button("Delete", () => remove(name)));
}

async function add(event) {
  event.preventDefault();
  const body = new FormData($("clone"));
  const send = () => json("v1/audio/voices", { method: "POST", body });
  $("add-voice").disabled = true;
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
    note("voice-note", error.message, true);
  } finally {
    $("add-voice").disabled = false;
  }
}

async function remove(name) {
  if (!confirm(`Delete the voice ${name}? This can't be undone.`)) return;
  try {
    await call(`v1/audio/voices/${encodeURIComponent(name)}`, { method: "DELETE" });
    note("voice-note", `Deleted the voice ${name}`);
  } catch (error) {
    note("voice-note", error.message, true);
  }
  markStale();
}

$("voice").onchange = followVoice;
$("speak-model").onchange = followModel;
$("clone").onsubmit = add;
// A single click goes on to submit the form.
onSingleClick("add-voice", () => {});
