//! When an MP4 track's packets are played. Symphonia counts from zero, without the edit list and
//! the times of fragments.

use std::collections::VecDeque;

/// An edit list hides up to this many seconds of an encoder's delay, which is played all the same.
const MAX_ENCODER_DELAY: f64 = 0.15;

/// A stretch of a track that is played. All fields are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Edit {
    /// Where it starts in the movie.
    pub start: f64,
    /// Where it starts in the track's own time.
    pub media_start: f64,
    pub length: f64,
}

#[derive(Default)]
pub struct TrackClock {
    /// Those still to come, with the current one first. The last runs to the end of the track.
    edits: VecDeque<Edit>,
    /// For each fragment to come, the index of its first packet and that packet's seconds.
    fragments: VecDeque<(u64, f64)>,
    pub is_fragmented: bool,
    /// The movie's time at which its earliest track starts.
    pub origin: f64,
    packets: u64,
    /// How far the current fragment is ahead of Symphonia's count, in seconds.
    fragment_shift: f64,
}

impl TrackClock {
    pub fn new(mut edits: Vec<Edit>) -> Self {
        // Packets are read once and in order, so a list that repeats or reorders them can't be
        // followed. Only its start is, and no audio is lost.
        if !edits.is_sorted_by(|a, b| a.media_start + a.length <= b.media_start + MAX_ENCODER_DELAY)
        {
            edits = vec![Edit { media_start: 0.0, ..edits[0] }];
        }
        Self { edits: edits.into(), ..Self::default() }
    }

    pub fn add_fragment(&mut self, first_packet: u64, seconds: f64) {
        self.fragments.push_back((first_packet, seconds));
        self.is_fragmented = true;
    }

    /// The movie's time at which the track starts.
    pub fn start(&self) -> f64 {
        let first = self.fragments.front().filter(|(packet, _)| *packet == 0);
        let media = first.map_or(0.0, |(_, seconds)| *seconds);
        self.edits.front().map_or(media, |edit| edit.start + (media - edit.media_start).max(0.0))
    }

    /// When the next packet is played, given Symphonia's `time` for it and its `length`, or `None`
    /// if it has been cut out. All are in seconds.
    pub fn next_packet(&mut self, time: f64, length: f64) -> Option<f64> {
        while let Some((_, seconds)) = self.fragments.pop_front_if(|next| next.0 <= self.packets) {
            self.fragment_shift = seconds - time;
        }
        self.packets += 1;
        let time = time + self.fragment_shift;
        while self.edits.len() > 1 && time >= self.edits[0].media_start + self.edits[0].length {
            self.edits.pop_front();
        }
        let Some(edit) = self.edits.front() else { return Some(time - self.origin) };
        let is_cut = edit.media_start > MAX_ENCODER_DELAY && time + length <= edit.media_start;
        (!is_cut).then_some(edit.start + time - edit.media_start - self.origin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(mut clock: TrackClock) -> [Option<f64>; 5] {
        [0.0, 1.0, 2.0, 3.0, 4.0].map(|time| clock.next_packet(time, 1.0))
    }

    fn edited(edits: &[[f64; 3]]) -> TrackClock {
        let edit = |&[start, media_start, length]: &[f64; 3]| Edit { start, media_start, length };
        TrackClock::new(edits.iter().map(edit).collect())
    }

    #[test]
    fn edits_delay_and_cut_a_track() {
        let clock = edited(&[[5.0, 1.0, 1.0], [8.0, 3.0, 1.0]]);
        assert_eq!(clock.start(), 5.0);
        assert_eq!(times(clock), [None, Some(5.0), None, Some(8.0), Some(9.0)]);
        let reordered = edited(&[[0.0, 3.0, 2.0], [2.0, 0.0, 3.0]]);
        assert_eq!(times(reordered), [0.0, 1.0, 2.0, 3.0, 4.0].map(Some));
    }

    #[test]
    fn fragments_set_the_time_of_their_packets() {
        let mut clock = TrackClock::default();
        clock.add_fragment(0, 2.0);
        clock.add_fragment(3, 10.0);
        assert_eq!(clock.start(), 2.0);
        assert_eq!(times(clock), [2.0, 3.0, 4.0, 10.0, 11.0].map(Some));
    }
}
