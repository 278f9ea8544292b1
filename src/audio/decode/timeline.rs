//! Keeps decoded audio in step with its timestamps, by putting silence where a player has it.

/// Codec delays and rounded timestamps explain a shortfall of up to this many seconds.
pub const SLACK: f64 = 0.05;
/// A few bytes can claim any length of silence, and all of it takes time to hear. These limit
/// one gap and the sum of all gaps, in seconds.
const MAX_GAP: f64 = 3600.0;
const MAX_SILENCE: f64 = 4.0 * 3600.0;

/// When a packet is played.
#[derive(Clone, Copy)]
pub struct PlayTime {
    /// From the start of the recording.
    pub seconds: f64,
    /// Whether that is after the end which the file declares, so that one of the two is wrong.
    pub is_past_end: bool,
}

/// All fields are in seconds.
#[derive(Default)]
pub struct Timeline {
    /// Whether the codec leaves out silent frames, so that gaps are short and mean no loss.
    pub omits_silence: bool,
    /// Whether only the first timestamp can be believed.
    pub ignores_gaps: bool,
    /// The silence before the first packet, once there has been one.
    offset: Option<f64>,
    /// The silence between packets.
    gaps: f64,
    /// How far the timestamps are ahead because of jumps that weren't followed.
    ignored: f64,
    /// The position and length of the first such jump.
    first_ignored: Option<(f64, f64)>,
}

impl Timeline {
    /// The silence to play before a packet, after `position` seconds of output. Audio is never
    /// dropped, so timestamps that go backwards have no effect.
    pub fn silence_before(&mut self, time: PlayTime, position: f64) -> f64 {
        if self.ignores_gaps && self.offset.is_some() {
            return 0.0;
        }
        // Timestamps come back after a jump that was damage.
        self.ignored = self.ignored.min((time.seconds - position).max(0.0));
        let mut gap = time.seconds - position - self.ignored;
        let is_false = time.is_past_end && self.offset.is_some();
        if gap <= if self.omits_silence { SLACK / 5.0 } else { SLACK } {
            gap = 0.0;
        } else if is_false || gap > MAX_GAP.min(MAX_SILENCE - self.gaps) {
            self.first_ignored.get_or_insert((position, gap));
            self.ignored += std::mem::take(&mut gap);
        }
        match self.offset {
            None => self.offset = Some(gap),
            Some(_) => self.gaps += gap,
        }
        gap
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let gaps = (self.gaps > 0.0 && !self.omits_silence).then(|| {
            format!("{:.2} s of audio are missing inside the file, and read as silence", self.gaps)
        });
        let jump = self.first_ignored.map(|(at, length)| {
            format!(
                "the timestamps jump by {length:.2} s at {at:.2} s, which is too far to follow, so \
                 later times may be earlier than a player's"
            )
        });
        gaps.into_iter().chain(jump)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where packets of a second each are played, and the warnings.
    fn play(times: impl IntoIterator<Item = f64>, end: f64) -> (Vec<f64>, String) {
        let (mut timeline, mut position, mut starts) = (Timeline::default(), 0.0, Vec::new());
        for seconds in times {
            let time = PlayTime { seconds, is_past_end: seconds > end };
            position += timeline.silence_before(time, position);
            starts.push(position);
            position += 1.0;
        }
        (starts, timeline.warnings().collect())
    }

    #[test]
    fn an_offset_and_gaps_become_silence_and_jitter_does_not() {
        assert_eq!(play([5.0, 6.03, 6.9], 9.0), (vec![5.0, 6.0, 7.0], String::new()));
        let (starts, warning) = play([0.0, 9.0, 2.0, 12.0], 20.0);
        assert_eq!(starts, [0.0, 9.0, 10.0, 12.0]);
        assert!(warning.starts_with("9.00 s of audio are missing"), "{warning}");
    }

    #[test]
    fn a_jump_that_is_too_far_is_closed_and_later_gaps_are_kept() {
        let (starts, warning) = play([1e9, 1e9 + 1.0, 1e9 + 5.0], f64::MAX);
        assert_eq!(starts, [0.0, 1.0, 5.0]);
        assert!(warning.contains("jump by 1000000000.00 s at 0.00 s"), "{warning}");
        assert_eq!(play([0.0, 500.0, 2.0, 7.0], 10.0).0, [0.0, 1.0, 2.0, 7.0]);
    }

    #[test]
    fn many_gaps_are_limited_together() {
        let (starts, warning) = play((0..1000).map(|index| f64::from(index) * 3000.0), f64::MAX);
        assert!(starts[4] == 12_000.0 && starts[999] < MAX_SILENCE && warning.contains("jump"));
    }
}
