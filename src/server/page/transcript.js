// The transcript on show, and the ways to take it away.

import { $, note, save } from "./dom.js";

// Within this many pixels of the end, the box follows new text.
const NEAR_END = 24;

// `files` has the text in each format, once the transcript is whole.
let shown = { stem: "transcript", files: null };

export function begin(name) {
  shown = { stem: name.replace(/(?<=.)\.\w+$/, ""), files: null };
  $("transcript").replaceChildren();
  $("incomplete").hidden = true;
  $("transcript-tools").hidden = false;
  $("save-srt").disabled = $("save-vtt").disabled = true;
}

// Makes a change, and scrolls to the end if the reader was there.
export function following(change) {
  const box = $("transcript");
  const follows = box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END;
  change(box);
  if (follows) box.scrollTop = box.scrollHeight;
}

export const append = (text) => following((box) => box.append(text));

export function finish({ text, srt, vtt }) {
  shown.files = { txt: `${text}\n`, srt, vtt };
  $("save-srt").disabled = $("save-vtt").disabled = srt === undefined;
}

export function breakOff(where) {
  $("incomplete").textContent = `Incomplete: this transcript stops at ${where}.`;
  $("incomplete").hidden = false;
}

async function copy() {
  // Browsers offer the clipboard's API only on localhost or over HTTPS.
  const written = navigator.clipboard?.writeText($("transcript").textContent);
  let isCopied = await written?.then(() => true, () => false);
  if (!isCopied) {
    getSelection().selectAllChildren($("transcript"));
    isCopied = document.execCommand("copy");
  }
  note("listen-note", isCopied ? "Copied" : "Can't copy; the text is selected instead", !isCopied);
}

function saveAs(extension) {
  const { stem, files } = shown;
  const text = files ? files[extension] : `${$("transcript").textContent}\n`;
  save(new Blob([text]), `${stem}${files ? "" : " (incomplete)"}.${extension}`);
}

$("copy").onclick = copy;
for (const extension of ["txt", "srt", "vtt"]) $(`save-${extension}`).onclick = () => saveAs(extension);
