//! The latest files of `/api/tts`, which its clients fetch with a second request.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::body::Bytes;

use crate::audio::AudioFormat;

const MAX_BYTES: usize = 64 << 20;
const LIFETIME: Duration = Duration::from_secs(600);

/// The files, oldest first. They are in memory, so no name from a client ever reaches the disk.
#[derive(Default)]
pub struct AudioCache(Mutex<VecDeque<CachedAudio>>);

struct CachedAudio {
    name: String,
    made: Instant,
    file: Bytes,
}

impl AudioCache {
    /// Returns a name that can't be guessed.
    pub fn keep(&self, file: Bytes, format: AudioFormat) -> String {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut bytes = file.len() + kept.iter().map(|old| old.file.len()).sum::<usize>();
        while let Some(old) =
            kept.pop_front_if(|old| bytes > MAX_BYTES || old.made.elapsed() > LIFETIME)
        {
            bytes -= old.file.len();
        }
        let name = format!("{:032x}.{format}", rand::random::<u128>());
        kept.push_back(CachedAudio { name: name.clone(), made: Instant::now(), file });
        name
    }

    pub fn get(&self, name: &str) -> Option<Bytes> {
        let kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found = kept.iter().find(|one| one.name == name && one.made.elapsed() <= LIFETIME);
        found.map(|one| one.file.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_files_make_room() {
        let (outputs, half) = (AudioCache::default(), Bytes::from(vec![0; MAX_BYTES / 2]));
        let names = [(); 3].map(|()| outputs.keep(half.clone(), AudioFormat::Wav));
        assert_eq!(names.map(|name| outputs.get(&name).is_some()), [false, true, true]);
    }
}
