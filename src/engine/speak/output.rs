//! Speech as a file's bytes, on disk, in memory or down a pipe.

use std::io::Write;
use std::path::Path;

use anyhow::Context;

use super::Speech;
use crate::audio::{AudioFile, AudioFormat, Encoder};
use crate::error::{ErrorKind, Result};

/// Each of these takes the rest of the speech. With no `sample_rate` it keeps its own, or gets the
/// next that the format has.
impl Speech {
    /// Writes a file in the [format](AudioFormat) of its extension. It appears only once it is whole.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.save_as(&path, AudioFormat::of(&path)?, None)
    }

    /// Like [`Self::save`], whatever the file's name.
    pub fn save_as(
        &mut self,
        path: impl AsRef<Path>,
        format: AudioFormat,
        sample_rate: Option<u32>,
    ) -> Result<()> {
        let mut file = AudioFile::create(path, format, self.sample_rate(), sample_rate)?;
        self.write_rest(|speech| {
            for block in speech {
                file.write(&block?)?;
            }
            Ok(file.finish()?)
        })
    }

    /// The bytes that [`Self::save_as`] would write.
    pub fn encode(&mut self, format: AudioFormat, sample_rate: Option<u32>) -> Result<Vec<u8>> {
        let mut encoder = Encoder::new(format, self.sample_rate(), sample_rate)?;
        self.write_rest(|speech| {
            let mut bytes = Vec::new();
            for block in speech {
                bytes.extend(encoder.push(&block?)?);
            }
            Ok(encoder.finish()?.complete(bytes))
        })
    }

    /// Writes and flushes each block as it is made. The header gives no length, as players accept.
    pub fn write_to(
        &mut self,
        mut writer: impl Write,
        format: AudioFormat,
        sample_rate: Option<u32>,
    ) -> Result<()> {
        let mut encoder = Encoder::new(format, self.sample_rate(), sample_rate)?;
        let mut send = |bytes: Vec<u8>| {
            writer.write_all(&bytes).and_then(|()| writer.flush()).context("writing the speech")
        };
        self.write_rest(|speech| {
            for block in speech {
                send(encoder.push(&block?)?)?;
            }
            Ok(send(encoder.finish()?.tail)?)
        })
    }

    /// A second try after a failure is refused, since it would give only the speech's end.
    fn write_rest<T>(&mut self, write: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.has_lost_audio {
            let cause = "an earlier failure lost a part of this speech; speak the text again";
            return Err(ErrorKind::InvalidInput.error(cause.to_owned()).into());
        }
        write(self).inspect_err(|_| self.has_lost_audio = true)
    }
}
