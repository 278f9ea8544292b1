// Records from the microphone. The latest recording can be saved, whatever became of its request.

import { $, note, onSingleClick, save, setLive } from "./dom.js";
import { closeMicrophone, openMicrophone } from "./microphone.js";
import { transcribe } from "./transcribe.js";

// From the click until the microphone is off again, which includes the wait for permission.
let isBusy = false;
let recorder;

async function toggle() {
  if (recorder?.state === "recording") return recorder.stop();
  if (isBusy) return;
  isBusy = true;
  let microphone;
  const release = () => {
    closeMicrophone(microphone);
    setLive("record", "Record", false);
    isBusy = false;
  };
  try {
    microphone = await openMicrophone();
    recorder = new MediaRecorder(microphone);
    recorder.ondataavailable = ({ data }) => {
      release();
      keep(data);
    };
    recorder.start();
    setLive("record", "Stop", true);
    note("listen-note", "Recording…");
  } catch (error) {
    release();
    note("listen-note", `Can't record: ${error.message}`, true);
  }
}

function keep(data) {
  const file = new File([data], `recording.${data.type.match(/\/(\w+)/)?.[1] ?? "webm"}`);
  $("save-recording").onclick = () => save(file, file.name);
  $("save-recording").hidden = false;
  transcribe(file, "your recording");
}

onSingleClick("record", toggle);
