// The ways to take away the transcript on show.

import { $, note, save } from "./dom.js";
import { renamed, subtitles } from "./subtitles.js";
import { shown } from "./tabs.js";

const COPIED_MS = 1500;

async function copy() {
  const transcript = shown;
  // Browsers offer the clipboard's API only on localhost or over HTTPS.
  const written = navigator.clipboard?.writeText(transcript.text);
  let isCopied = await written?.then(() => true, () => false);
  if (!isCopied) {
    getSelection().selectAllChildren(transcript.body);
    isCopied = document.execCommand("copy");
  }
  if (!isCopied) return transcript.report("Can't copy; the text is selected instead", true);
  markSaved(transcript);
  note("copy", "Copied");
  setTimeout(() => note("copy", "Copy"), COPIED_MS);
}

function saveAs(extension) {
  const cues = () => (shown.subtitles ? renamed(shown.subtitles[extension], extension, shown.speakers) : subtitles(shown.turns, extension));
  const text = extension === "txt" ? `${shown.text}\n` : cues();
  save(new Blob([text]), `${shown.stem}${shown.isWhole ? "" : " (incomplete)"}.${extension}`);
  markSaved(shown);
}

// More may be on its way, or be left in the recording.
function markSaved(transcript) {
  if (transcript.isWhole || !(transcript.isRunning || transcript.recording)) transcript.update({ isSaved: true });
}

$("copy").onclick = copy;
for (const extension of ["txt", "srt", "vtt"]) $(`save-${extension}`).onclick = () => saveAs(extension);
$("save-recording").onclick = () => {
  save(shown.recording, shown.recording.name);
  shown.update({ isSaved: true });
};
