"""Speech recognition, synthesis and voice cloning on small GPUs and CPUs.

>>> voxlet.Engine("piper-ljspeech").speak("Hello there.").save("hello.wav")
>>> voxlet.Engine("whisper-base").transcribe("hello.wav").text
'Hello there.'
"""

from ._native import (
    AudioInput,
    Engine,
    LiveTranscription,
    Plan,
    ResultWarning,
    Segment,
    SpeakerTurn,
    Speech,
    TextInput,
    Transcript,
    Transcription,
    Transcripts,
    Turn,
    Voice,
    Voices,
    Word,
    __version__,
    plan,
)
from .errors import (
    AlreadyExistsError,
    BusyError,
    DeviceLostError,
    InvalidInputError,
    NotFoundError,
    OutOfMemoryError,
    UnsupportedError,
    VoxletError,
)

__all__ = [
    "AlreadyExistsError",
    "AudioInput",
    "BusyError",
    "DeviceLostError",
    "Engine",
    "InvalidInputError",
    "LiveTranscription",
    "NotFoundError",
    "OutOfMemoryError",
    "Plan",
    "ResultWarning",
    "Segment",
    "SpeakerTurn",
    "Speech",
    "TextInput",
    "Transcript",
    "Transcription",
    "Transcripts",
    "Turn",
    "UnsupportedError",
    "Voice",
    "Voices",
    "VoxletError",
    "Word",
    "__version__",
    "plan",
]
