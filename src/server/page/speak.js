// Asks for speech, and leaves what arrived in the player.

import { events, markStale, plain, showFailure } from "./api.js";
import { $, note, onSingleClick, save, secondsSince, setLive, showList } from "./dom.js";
import { Sound, drawWave } from "./sound.js";

// A saved file is named after this many of the text's first characters.
const NAME_CHARS = 40;

let speaking;

async function toggle() {
  if (speaking) return speaking.abort();
  speaking = new AbortController();
  const [{ signal }, text, sound] = [speaking, $("text").value, new Sound()];
  setLive("say", "Stop", true);
  note("speak-note", "Waiting for the first audio…");
  showList("speak-warnings", []);
  $("player").pause();
  $("spoken").hidden = true;
  try {
    await receive(text, sound, signal);
    keep(sound, nameOf(text));
  } catch (error) {
    if (sound.seconds > 0) keep(sound, `${nameOf(text)} (incomplete)`);
    else if (signal.aborted) forget();
    const extent = sound.seconds > 0 ? `; only the first ${sound.seconds.toFixed(1)} s arrived` : "";
    if (signal.aborted) note("speak-note", `Stopped${extent}`);
    else showFailure("speak-note", error, (cause) => cause + extent);
  }
  // A request that failed outright leaves the last speech in the player.
  $("spoken").hidden = !$("player").hasAttribute("src");
  markStale();
  await sound.close(signal);
  setLive("say", "Speak", false);
  speaking = undefined;
}

async function receive(text, sound, signal) {
  const body = JSON.stringify({
    model: $("speak-model").value,
    input: text,
    voice: $("voice").value,
    speed: Number($("speed").value || 1),
    response_format: "pcm",
    stream_format: "sse",
  });
  const headers = { "Content-Type": "application/json" };
  const began = performance.now();
  let first;
  for await (const event of events("v1/audio/speech", { method: "POST", headers, body, signal })) {
    first ??= `First audio in ${Math.round(performance.now() - began)} ms`;
    note("speak-note", `${first}…`);
    if (event.audio) sound.play(event.audio);
    if (event.warnings) showList("speak-warnings", event.warnings.map(plain));
  }
  note("speak-note", `${first}; ${sound.seconds.toFixed(1)} s of speech in ${secondsSince(began)} s`);
}

function nameOf(text) {
  const words = [...text].slice(0, NAME_CHARS).join("").match(/[\p{L}\p{M}\p{N}]+/gu) ?? ["speech"];
  // The last word may have been cut in two.
  if (words.length > 1 && [...text].length > NAME_CHARS) words.pop();
  return words.join("-").toLowerCase();
}

function keep(sound, name) {
  const file = sound.wavFile();
  URL.revokeObjectURL($("player").src);
  $("player").src = URL.createObjectURL(file);
  $("save-speech").onclick = () => save(file, `${name}.wav`);
}

function forget() {
  URL.revokeObjectURL($("player").src);
  $("player").removeAttribute("src");
  $("player").load();
  drawWave([]);
}

onSingleClick("say", toggle);
// Only one of the two is heard at a time.
$("player").onplay = () => speaking?.abort();
