// The microphone, and the reasons that a browser has none to give.

const CAUSES = {
  NotAllowedError: "the browser isn't allowed to use the microphone",
  NotFoundError: "there is no microphone",
};

export async function openMicrophone() {
  if (!navigator.mediaDevices) throw new Error("browsers record only on localhost or over HTTPS");
  return navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => {
    throw new Error(CAUSES[error.name] ?? error.message);
  });
}

export const closeMicrophone = (stream) => stream?.getTracks().forEach((track) => track.stop());
