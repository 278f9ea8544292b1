// The page's entry: it follows the server's state, and hands its models and voices to each part.

import { call, hasKey, json, server, setKey } from "./api.js";
import { $, keepingFocus, note, offer } from "./dom.js";
import { showMemory } from "./memory.js";
import { showVoices } from "./voices.js";
import "./captions.js";
import "./recorder.js";
import "./saving.js";
import "./speak.js";
import "./transcribe.js";

const POLL_MS = 2000;

// `waiting` for the server, `locked` until the user gives a key, or `ready`.
let state = "waiting";

async function refresh() {
  try {
    const [{ data }, { voices }] = await Promise.all([json("v1/models"), json("v1/audio/voices")]);
    const models = data.filter((model) => !model.alias_of);
    const defaultFor = (alias) => data.find(({ id }) => id === alias)?.alias_of ?? alias;
    offerModels("listen", "transcribe", models, defaultFor("whisper-1"));
    offerModels("speak", "speak", models, defaultFor("tts-1"));
    $("diarize-choice").hidden = !models.some((model) => model.diarizes);
    showVoices(models, voices);
    showMemory(models);
    state = "ready";
    keepingFocus([$("browse"), $("text")], () => ($("unlock").hidden = true));
    note("state", "Ready");
    server.dispatchEvent(new Event("ready"));
  } catch (error) {
    showTrouble(error);
  }
}

function offerModels(section, task, models, fallback) {
  const able = models.filter((model) => model.plan.tasks.includes(task));
  offer(`${section}-model`, able.map(({ id }) => [id, id]), fallback);
  $(section).hidden = able.length === 0;
}

function showTrouble(error) {
  state = error.status === 401 ? "locked" : "waiting";
  if (state === "waiting") return note("state", `${error.message}; waiting…`, true);
  $("unlock").hidden = false;
  note("state", hasKey() ? "That key is wrong" : "Locked", hasKey());
}

// The health check needs no key, and isn't logged.
async function watch() {
  try {
    await call("v1/health");
    if (state === "waiting") await refresh();
  } catch (error) {
    showTrouble(error);
  }
  setTimeout(watch, POLL_MS);
}

server.addEventListener("trouble", ({ detail }) => showTrouble(detail));
server.addEventListener("stale", refresh);
$("unlock").onsubmit = (event) => {
  event.preventDefault();
  setKey($("key").value);
  refresh();
};
// An error is over once the user changes what it was about.
for (const [form, id] of [["unlock", "state"], ["speak", "speak-note"], ["clone", "voice-note"]]) {
  $(form).addEventListener("input", () => $(id).matches(".error") && note(id, ""));
}
watch();
