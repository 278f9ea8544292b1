// The transcripts, a tab for each. Nothing replaces one, and those from the microphone outlive a reload.

import { $, element, keepingFocus, note, onSingleClick, showList } from "./dom.js";
import { Transcript, clock } from "./transcript.js";

const STORAGE_KEY = "transcripts";
// Within this many pixels of the end, the box follows new text.
const NEAR_END = 24;
const NONE = new Transcript({ name: "" });

// Each transcript's button, the oldest first.
const tabs = new Map();
let isFollowing = true;

export let shown = NONE;

export function open(transcript) {
  const tab = element("button", { type: "button", dir: "auto", onclick: () => show(transcript) }, transcript.name);
  tabs.set(transcript, tab);
  $("tabs").append(tab);
  transcript.addEventListener("change", render);
  if (transcript.isSpoken) transcript.addEventListener("change", store);
  show(transcript);
  $("tabs").scrollTop = $("tabs").scrollHeight;
  $("result").scrollIntoView({ block: "nearest" });
  return transcript;
}

function show(transcript) {
  // A job that ended with nothing has only its message, which has now been seen.
  if (shown !== transcript && shown.isEmpty && !shown.isRunning) forget(shown);
  shown = transcript;
  isFollowing = transcript.isRunning || !transcript.text;
  $("transcript").replaceChildren(transcript.body);
  $("transcript").scrollTop = 0;
  render();
}

function forget(transcript) {
  tabs.get(transcript)?.remove();
  tabs.delete(transcript);
}

function close() {
  if (shown.isOnlyCopy && !confirm(`Close "${shown.name}"? It isn't saved, and can't be made again.`)) return;
  forget(shown);
  store();
  show([...tabs.keys()].at(-1) ?? NONE);
}

function render() {
  const { body, isRunning, isWhole, progress } = shown;
  const hasText = body.hasChildNodes();
  const visible = {
    tabs: tabs.size > 1,
    result: shown !== NONE,
    progress: shown.cancel,
    cancel: shown.cancel,
    retry: shown.retry,
    close: !isRunning,
    incomplete: hasText && !isWhole && !isRunning,
    speakers: shown.speakers,
    "text-tools": hasText,
    "save-recording": shown.recording,
  };
  keepingFocus(["cancel", "retry", "close", "browse"].map($), () => {
    for (const [id, isVisible] of Object.entries(visible)) $(id).hidden = !isVisible;
  });
  for (const [transcript, tab] of tabs) {
    tab.ariaCurrent = transcript === shown;
    tab.title = transcript.note;
    tab.classList.toggle("error", transcript.isError);
    tab.classList.toggle("running", transcript.isRunning);
  }
  // Putting the fields back would take the focus from one of them.
  if (shown.speakers && !shown.speakers.fields.isConnected) $("speakers").replaceChildren(shown.speakers.fields);
  $("transcript-name").textContent = shown.name;
  note("listen-note", shown.note, shown.isError);
  note("incomplete", `Incomplete: this transcript stops at ${clock(shown.reached)}.`);
  showList("listen-warnings", shown.warnings);
  if (progress === undefined) $("progress").removeAttribute("value");
  else $("progress").value = progress;
  $("save-srt").disabled = $("save-vtt").disabled = !shown.subtitles && !shown.turns;
  body.dataset.hint = isRunning || shown === NONE ? "The transcript appears here." : "There is no text.";
  if (isFollowing) $("transcript").scrollTop = $("transcript").scrollHeight;
}

// Unlike `localStorage`, this storage ends with the browser's tab, which suits what people have said.
function store() {
  const spoken = [...tabs.keys()].filter((transcript) => transcript.isSpoken && transcript.text);
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(spoken));
  } catch {
    // It is full or forbidden. Leaving the page still asks first.
  }
}

function stored() {
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? [];
  } catch {
    return [];
  }
}

addEventListener("beforeunload", (event) => {
  if ([...tabs.keys()].some((transcript) => transcript.isOnlyCopy)) event.preventDefault();
});
// The reader takes over by scrolling up, and hands back at the end.
let lastTop = 0;
$("transcript").onscroll = ({ target: { scrollHeight, scrollTop, clientHeight } }) => {
  isFollowing = scrollHeight - scrollTop - clientHeight < NEAR_END || (isFollowing && scrollTop >= lastTop);
  lastTop = scrollTop;
};
// Each of these takes the place of another, which a double click would press too.
onSingleClick("cancel", () => shown.cancel());
onSingleClick("retry", () => shown.retry());
onSingleClick("close", close);
show(NONE);
stored().forEach((fields) => open(new Transcript(fields)));
