// The microphone, which one button has at a time.

import { showFailure } from "./api.js";
import { $, note, onSingleClick } from "./dom.js";

const CAUSES = {
  NotAllowedError: "the browser isn't allowed to use the microphone",
  NotFoundError: "there is no microphone",
  NotReadableError: "the microphone won't start; another program may have it",
};

const buttons = [];
// From the click until the microphone is off again, which includes the wait for permission.
let stopping;

// The button turns the microphone on for `use(stream, stopped)`, and off again. `stopped` is a signal,
// which the microphone's loss aborts too. What `use` throws is shown after `refusal`.
export function microphoneButton(id, { stopLabel, refusal }, use) {
  const label = $(id).textContent;
  buttons.push($(id));

  const showUse = (isOn) => {
    $(id).textContent = isOn ? stopLabel : label;
    $(id).classList.toggle("live", isOn);
    for (const other of buttons) other.disabled = isOn && other !== $(id);
    note("microphone-note", isOn ? "Waiting for the microphone…" : "");
  };

  onSingleClick(id, async () => {
    if (stopping) return stopping.abort();
    const own = (stopping = new AbortController());
    showUse(true);
    own.signal.addEventListener("abort", () => {
      stopping = undefined;
      showUse(false);
    });
    try {
      const stream = await open(own);
      if (own.signal.aborted) return;
      await use(stream, own.signal);
      own.abort();
    } catch (error) {
      if (own.signal.aborted) return;
      own.abort();
      showFailure("microphone-note", error, (cause) => `${refusal}: ${cause}`);
    }
  });
}

// The stream lasts until `controller` aborts, and aborts it if it ends sooner.
async function open(controller) {
  if (!navigator.mediaDevices) throw new Error("browsers record only on localhost or over HTTPS");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => {
    throw new Error(CAUSES[error.name] ?? "the microphone won't start");
  });
  const [track] = stream.getAudioTracks();
  if (controller.signal.aborted) track.stop();
  controller.signal.addEventListener("abort", () => track.stop());
  track.onended = () => {
    controller.abort();
    note("microphone-note", "The microphone is gone; what it heard is kept", true);
  };
  return stream;
}

// Whatever the user does next, an earlier error is over.
export function clearMicrophoneError() {
  if (!stopping) note("microphone-note", "");
}

addEventListener("beforeunload", (event) => stopping && event.preventDefault());
