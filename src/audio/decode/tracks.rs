//! Which of a file's audio tracks is read.

use anyhow::Result;

use crate::error::reject;

#[derive(Clone)]
pub struct TrackChoice {
    /// The track's place among the audio tracks, from 1. The default is `None` until it is known.
    number: Option<usize>,
    /// Whether the file has turned out not to have the track.
    pub is_absent: bool,
}

impl TrackChoice {
    pub fn new(number: Option<usize>) -> Result<Self> {
        if number == Some(0) {
            reject!(InvalidInput, "there is no track 0: tracks count from 1");
        }
        Ok(Self { number, is_absent: false })
    }

    /// The track's index from 0, as far as it is known.
    pub fn index(&self) -> usize {
        self.number.map_or(0, |number| number - 1)
    }

    /// Takes the track that was asked for, or else the first default one, or else the first.
    pub fn among<T>(
        &mut self,
        tracks: impl IntoIterator<Item = T>,
        is_default: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let mut tracks = Vec::from_iter(tracks);
        self.number = self.number.or_else(|| Some(tracks.iter().position(is_default)? + 1));
        self.check(tracks.len())?;
        Ok(tracks.swap_remove(self.index()))
    }

    /// Fails unless a file with `count` audio tracks has this one.
    pub fn check(&mut self, count: usize) -> Result<()> {
        let number = self.index() + 1;
        self.is_absent = number > count;
        match count {
            _ if !self.is_absent => Ok(()),
            0 => reject!(InvalidInput, "the file has no audio track"),
            1 => reject!(InvalidInput, "there is no track {number}: the file has 1 audio track"),
            _ => reject!(
                InvalidInput,
                "there is no track {number}: the file has {count} audio tracks"
            ),
        }
    }
}
