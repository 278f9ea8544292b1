//! Joins the segmenter's overlapping windows into three *tracks* that run through a recording.
//!
//! The segmenter calls a window's voices A, B and C in any order. Each window is turned to agree
//! with the one before, so a track mostly holds one voice for as long as that voice goes on. That
//! is only a hint: the segmenter often gives two people one letter.

pub const TRACKS: usize = 3;

/// A bit for each track that speaks.
pub type Active = u8;

/// The segmenter's classes, in its order.
const CLASSES: [Active; 7] = [0b000, 0b001, 0b010, 0b100, 0b011, 0b101, 0b110];
const ORDERS: [[usize; TRACKS]; 6] =
    [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
/// Silence counts for this much against speech, since the segmenter misses more than it invents.
const SILENCE_WEIGHT: f32 = 0.7;

/// The probability of each of the segmenter's classes.
pub type Frame = [f32; CLASSES.len()];
/// The same, indexed by [`Active`].
type Odds = [f32; 1 << TRACKS];

/// Takes windows that each start in the middle of the last.
#[derive(Default)]
pub struct Tracks {
    /// The latest window's second half.
    tail: Vec<Odds>,
}

impl Tracks {
    /// Settles each frame up to the start of the next window.
    pub fn push(&mut self, window: &[Frame]) -> Vec<Active> {
        let turned = ORDERS.map(|order| Vec::from_iter(window.iter().map(|it| odds(it, order))));
        let agreeing = turned.into_iter().map(|frames| (agreement(&self.tail, &frames), frames));
        let best = agreeing.reduce(|best, next| if next.0 > best.0 { next } else { best });
        let mut head = best.unwrap_or_default().1;
        let earlier = std::mem::replace(&mut self.tail, head.split_off(head.len().div_ceil(2)));
        // A window is surest in its middle, so one fades into the next.
        for (index, (new, old)) in head.iter_mut().zip(&earlier).enumerate() {
            let share = (index + 1) as f32 / (earlier.len() + 1) as f32;
            *new = std::array::from_fn(|at| share * new[at] + (1.0 - share) * old[at]);
        }
        head.iter().map(decide).collect()
    }

    /// Settles the rest of the last window.
    pub fn finish(&mut self) -> Vec<Active> {
        self.tail.drain(..).map(|odds| decide(&odds)).collect()
    }
}

pub fn tracks_in(active: Active) -> impl Iterator<Item = usize> {
    (0..TRACKS).filter(move |track| active >> track & 1 == 1)
}

/// With the segmenter's voice `i` on track `order[i]`.
fn odds(frame: &Frame, order: [usize; TRACKS]) -> Odds {
    let mut odds = Odds::default();
    for (class, probability) in CLASSES.into_iter().zip(frame) {
        odds[tracks_in(class).map(|voice| 1 << order[voice]).sum::<usize>()] = *probability;
    }
    odds
}

/// How much the same tracks speak in both.
fn agreement(first: &[Odds], second: &[Odds]) -> f32 {
    let speaks = |odds: &Odds, track: usize| -> f32 {
        CLASSES.iter().filter(|class| *class >> track & 1 == 1).map(|&it| odds[it as usize]).sum()
    };
    let in_frame = |(a, b)| (0..TRACKS).map(|it| speaks(a, it) * speaks(b, it)).sum::<f32>();
    first.iter().zip(second).map(in_frame).sum()
}

/// First how many speak, and then who, so that doubt about who is not taken for silence.
fn decide(odds: &Odds) -> Active {
    let of_count = |count| CLASSES.into_iter().filter(move |class| class.count_ones() == count);
    let total = |count: u32| {
        let weight = if count == 0 { SILENCE_WEIGHT } else { 1.0 };
        weight * of_count(count).map(|class| odds[class as usize]).sum::<f32>()
    };
    let count = (0..=2).max_by(|a, b| total(*a).total_cmp(&total(*b))).unwrap_or(0);
    of_count(count).max_by(|a, b| odds[*a as usize].total_cmp(&odds[*b as usize])).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn certain(classes: [usize; 6]) -> [Frame; 6] {
        classes.map(|class| std::array::from_fn(|at| f32::from(at == class)))
    }

    #[test]
    fn a_voice_keeps_its_track_when_the_next_window_renames_it() {
        let mut tracks = Tracks::default();
        // A and B of the first window are C and A of the second, where B is new.
        let mut active = tracks.push(&certain([0, 1, 1, 1, 4, 2]));
        active.extend(tracks.push(&certain([3, 5, 1, 1, 2, 3])));
        active.extend(tracks.finish());
        assert_eq!(active, [0, 0b1, 0b1, 0b1, 0b11, 0b10, 0b10, 0b100, 0b1]);
    }

    #[test]
    fn doubt_about_who_speaks_is_not_silence() {
        assert_eq!(Tracks::default().push(&[[0.46, 0.17, 0.2, 0.17, 0.0, 0.0, 0.0]]), [0b10]);
    }
}
