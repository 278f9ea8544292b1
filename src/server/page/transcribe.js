// Sends a recording, and follows its progress. The last transcript stays until new text arrives.

import { events, markStale, plain } from "./api.js";
import { $, note, secondsSince, showList } from "./dom.js";
import * as transcript from "./transcript.js";

let running;

// Only one source may write the transcript, so a new one aborts the last.
export function takeOver() {
  running?.abort();
  showList("listen-warnings", []);
  $("working").hidden = $("retry").hidden = true;
  return (running = new AbortController());
}

export async function transcribe(file, label = file?.name) {
  if (!file) return;
  const own = takeOver();
  const began = performance.now();
  note("listen-note", `Transcribing ${label}…`);
  $("progress").removeAttribute("value");
  $("working").hidden = false;
  // How far the text on show has come.
  let reached;
  try {
    for await (const event of events("v1/audio/transcriptions", request(file, own.signal))) {
      if (event.delta) {
        if (!reached) transcript.begin(file.name);
        transcript.append(event.delta);
        reached = showProgress(event);
        note("listen-note", `Transcribing ${label}: ${reached}…`);
      } else if (event.type === "transcript.text.done") {
        if (reached) transcript.finish(event);
        showList("listen-warnings", (event.warnings ?? []).map(plain));
      }
    }
    const outcome = reached ? "transcribed" : "no speech found";
    note("listen-note", `${label}: ${outcome} in ${secondsSince(began)} s`);
  } catch (error) {
    if (reached) transcript.breakOff(reached);
    if (running !== own) return;
    const isCancelled = own.signal.aborted;
    note("listen-note", `${label}: ${isCancelled ? "cancelled" : error.message}`, !isCancelled);
    $("retry").onclick = () => transcribe(file, label);
    $("retry").hidden = false;
  }
  $("working").hidden = true;
  markStale();
}

function request(file, signal) {
  const body = new FormData();
  body.append("file", file);
  body.append("model", $("listen-model").value);
  body.append("stream", "true");
  body.append("include[]", "progress");
  body.append("include[]", "subtitles");
  return { method: "POST", body, signal };
}

// A browser's own recording has no duration in its header.
function showProgress({ end, duration }) {
  if (!duration) return clock(end);
  $("progress").value = end / duration;
  return `${clock(end)} of ${clock(duration)}`;
}

export const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

$("cancel").onclick = () => running.abort();
$("browse").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  transcribe(target.files[0]);
  target.value = "";
};
$("listen").ondragover = (event) => {
  event.preventDefault();
  $("drop").classList.add("over");
};
$("listen").ondragleave = () => $("drop").classList.remove("over");
$("listen").ondrop = (event) => {
  event.preventDefault();
  $("drop").classList.remove("over");
  transcribe(event.dataTransfer.files[0]);
};
