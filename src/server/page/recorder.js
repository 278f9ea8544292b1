// Records from the microphone. The recording can be saved, whatever becomes of its request.

import { note } from "./dom.js";
import { microphoneButton } from "./microphone.js";
import { open } from "./tabs.js";
import { transcribe } from "./transcribe.js";
import { Transcript } from "./transcript.js";

// A smaller file is only a header, or a part of one.
const LEAST_BYTES = 256;

async function record(stream, stopped) {
  const [recorder, began] = [new MediaRecorder(stream), new Date()];
  stopped.addEventListener("abort", () => recorder.stop());
  recorder.start();
  note("microphone-note", "Recording…");
  const { data } = await new Promise((resolve) => (recorder.ondataavailable = resolve));
  if (data.size < LEAST_BYTES) return note("microphone-note", "The recording was too short to hold any sound", true);
  const transcript = Transcript.ofMicrophone("Recording", began);
  transcript.recording = new File([data], `${transcript.stem}.${data.type.match(/\/(\w+)/)?.[1] ?? "webm"}`);
  transcribe(transcript.recording, open(transcript));
}

microphoneButton("record", { stopLabel: "Stop recording", refusal: "Can't record" }, record);
