//! How `diarized_json` tells a recording's speakers apart: by channel, or by voice.

use crate::audio::{Audio, Separation};
use crate::error::reject;
use crate::options::{KnownSpeaker, SpeakerOptions, TranscribeOptions};
use crate::server::error::{ApiError, Result};
use crate::server::http::payload::Upload;
use crate::server::http::request::RequestInfo;
use crate::server::http::warnings::ReplyWarnings;
use crate::warning::WarningKind;

const REMEDY: &str = "to tell voices apart, start the server with the speaker models: \
                      `diarizer: hub`, or --diarizer hub";

/// What a request says about its speakers.
pub struct SpeakerRequest {
    count: Option<usize>,
    known: Vec<(String, Upload)>,
    /// Whether the server has the speaker models.
    can_diarize: bool,
    warnings: ReplyWarnings,
}

impl SpeakerRequest {
    pub fn new(
        count: Option<usize>,
        names: Vec<String>,
        samples: Vec<Upload>,
        can_diarize: bool,
    ) -> Result<Self> {
        if names.len() != samples.len() {
            let (names, samples) = (names.len(), samples.len());
            let cause = format!(
                "each known speaker needs a name and a sample, but `known_speaker_names` has \
                 {names} and `known_speaker_references` has {samples}"
            );
            return Err(ApiError::invalid(cause).param("known_speaker_references"));
        }
        SpeakerOptions::check_samples(samples.len())?;
        SpeakerOptions { count, known: Vec::new() }.check()?;
        Ok(Self {
            count,
            known: names.into_iter().zip(samples).collect(),
            can_diarize,
            warnings: RequestInfo::current().warnings,
        })
    }

    /// Decodes the samples and the start of the recording, so it blocks. `audio` is `None` if the
    /// request picks one channel.
    pub fn apply(
        self,
        audio: Option<Audio>,
        options: &mut TranscribeOptions,
    ) -> anyhow::Result<()> {
        let asks_for_voices = self.count.is_some() || !self.known.is_empty();
        let separation = audio.map_or(Ok(Separation::Mono), Separation::of)?;
        match (separation, asks_for_voices, self.can_diarize) {
            (Separation::Mono, _, false) => reject!(
                InvalidInput,
                "speakers come from channels, and this recording is mono; {REMEDY}"
            ),
            (_, true, false) => reject!(
                InvalidInput,
                "speakers come from channels, which take no names and no count; {REMEDY}"
            ),
            (Separation::Mixed, _, false) => {
                let message = format!("the channels don't hold a speaker each; {REMEDY}");
                self.warnings.report([WarningKind::IgnoredInput.warning(message)]);
                options.split_channels = true;
            }
            (Separation::Apart, false, _) => options.split_channels = true,
            _ => {}
        }
        if options.split_channels {
            return Ok(());
        }
        let decode =
            |(name, sample): (String, Upload)| KnownSpeaker::new(&name, sample.into_audio(None));
        let known = self.known.into_iter().map(decode).collect::<crate::Result<_>>()?;
        options.speakers = Some(SpeakerOptions { count: self.count, known });
        Ok(())
    }
}
