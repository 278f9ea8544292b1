// Sends a recording, and follows its progress.

import { events, markStale, plain, reportFailure } from "./api.js";
import { $, secondsSince } from "./dom.js";
import { clearMicrophoneError } from "./microphone.js";
import { Speakers } from "./speakers.js";
import { open } from "./tabs.js";
import { Transcript, clock } from "./transcript.js";

// The text of an earlier try stays until new text arrives.
export async function transcribe(file, transcript) {
  const [request, began] = [new AbortController(), performance.now()];
  transcript.update({ isRunning: true, progress: undefined, cancel: () => request.abort(), retry: undefined });
  transcript.report("Transcribing…");
  let [hasText, speakers] = [false, undefined];
  try {
    for await (const event of events("v1/audio/transcriptions", { method: "POST", body: form(file), signal: request.signal })) {
      if (!hasText) begin(transcript);
      if (event.delta) {
        hasText = true;
        transcript.body.append(event.delta);
        showProgress(transcript, event);
      } else if (event.speaker) {
        // The text so far, which had no speakers, now comes again with them.
        speakers ??= begin(transcript, new Speakers(transcript.body));
        hasText = true;
        speakers.add(event);
        transcript.update({ reached: event.end });
      } else if (event.type === "transcript.text.done") {
        const { srt, vtt, warnings = [] } = event;
        transcript.update({ isWhole: true, subtitles: { srt, vtt }, warnings: warnings.map(plain) });
      }
    }
    transcript.report(`${hasText ? "Transcribed" : "No speech found"} in ${secondsSince(began)} s`);
  } catch (error) {
    if (request.signal.aborted) transcript.report("Cancelled");
    else reportFailure(transcript, error);
    transcript.retry = () => transcribe(file, transcript);
  }
  transcript.update({ isRunning: false, cancel: undefined });
  markStale();
}

function begin(transcript, speakers) {
  transcript.body.replaceChildren();
  transcript.speakers = speakers;
  return speakers;
}

function form(file) {
  const body = new FormData();
  body.append("file", file);
  body.append("model", $("listen-model").value);
  body.append("stream", "true");
  body.append("include[]", "progress");
  body.append("include[]", "subtitles");
  if ($("diarize").checked && !$("diarize-choice").hidden) body.append("response_format", "diarized_json");
  return body;
}

// A browser's own recording has no duration in its header.
function showProgress(transcript, { end, duration }) {
  const extent = duration ? `${clock(end)} of ${clock(duration)}` : clock(end);
  transcript.update({ reached: end, progress: duration ? end / duration : undefined, note: `Transcribing: ${extent}…` });
}

function choose([file]) {
  if (!file) return;
  clearMicrophoneError();
  transcribe(file, open(Transcript.ofFile(file)));
}

$("browse").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  choose(target.files);
  target.value = "";
};
// Anywhere else, the browser would leave the page to show the file. A file input takes its own.
const isOurs = ({ target, dataTransfer }) => target.type !== "file" && dataTransfer.types.includes("Files");
document.ondragover = (event) => {
  if (!isOurs(event)) return;
  event.preventDefault();
  $("drop").classList.add("over");
};
document.ondragleave = () => $("drop").classList.remove("over");
document.ondrop = (event) => {
  $("drop").classList.remove("over");
  if (!isOurs(event)) return;
  event.preventDefault();
  if (!$("listen").hidden) choose(event.dataTransfer.files);
};
