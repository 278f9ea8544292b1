//! Finds a recording's voices among its pieces' embeddings, in time that is linear in their number.
//!
//! The thresholds were tuned on about a hundred stitched conversations, eight meetings of 30 s and
//! one call.

use std::collections::BinaryHeap;

use ndarray::Array1;

use super::pieces::{Piece, seconds};
use crate::options::MAX_SPEAKERS;

/// Only a piece that hears one voice for this many seconds has a say in who the voices are.
const RELIABLE_SECONDS: f32 = 1.0;
/// First, clusters join while the mean cosine between their pieces is above this. One reader's
/// pieces have about 0.6, two readers' 0.1, and two people's on one telephone line 0.3.
const SAME_PIECES: f32 = 0.45;
/// Then they join while the cosine between their centres is above this.
const SAME_CENTRES: f32 = 0.65;
/// A centre that rests on little speech is noisy, and so far from all others. With this many
/// seconds of speech, half the cosine will do.
const NOISY_SECONDS: f32 = 1.5;
/// Two people on one telephone line can pass that, though the segmenter tells them apart. So the
/// cosine must be `CONTRAST` higher for two clusters whose pieces, where they follow each other within
/// `NEAR_SECONDS`, are on different tracks this many times more often than on one.
const TOLD_APART: i32 = 2;
const CONTRAST: f32 = 0.15;
const NEAR_SECONDS: f32 = 3.0;
/// A cluster is a voice if it has this share of the reliable speech in some stretch of this many
/// pieces, or about 17 minutes. Over a whole long recording, a share would miss a guest who speaks
/// once, and a number of seconds would be reached by stray pieces.
const LEAST_SHARE: f32 = 0.01;
const STRETCH: usize = 700;
/// A piece between two of other clusters counts for this much of its length, since it is mostly a
/// stray, such as one that straddles two turns.
const LONE_WEIGHT: f32 = 0.33;
/// Below this [novelty](Cluster::novelty), a cluster's speech counts for less, by the cube of the
/// ratio. A new voice has 0.5 to 0.8, or 0.45 on a telephone line that it shares. An odd passage of
/// a known voice has 0.3 to 0.45, and pieces that straddle two turns have about 0.15.
const NOVEL: f32 = 0.55;
/// What is tried in turn until a given count of voices is reached: how much stricter both
/// thresholds are, and whether clusters with too little speech are left out.
const ATTEMPTS: [(f32, bool); 6] =
    [(0.0, true), (0.1, true), (0.2, true), (0.0, false), (0.2, false), (1.0, false)];
/// Clusters are compared in blocks of this many, and each block passes on its largest quarter.
const BLOCK: usize = 4 * MAX_SPEAKERS;

#[derive(Clone)]
struct Cluster {
    /// Of its pieces' unit vectors, and that sum's length.
    sum: Array1<f32>,
    norm: f32,
    /// Its pieces' places among all that are clustered, in order.
    members: Vec<usize>,
    seconds: f32,
}

impl Cluster {
    fn of(index: usize, piece: &Piece) -> Self {
        let sum = piece.embeddings.row(0).to_owned();
        Self { sum, norm: 1.0, members: vec![index], seconds: seconds(&piece.span) }
    }

    fn with(&self, other: &Self) -> Self {
        let (sum, mut members) =
            (&self.sum + &other.sum, [&self.members[..], &other.members].concat());
        members.sort();
        let norm = sum.dot(&sum).sqrt().max(f32::MIN_POSITIVE);
        Self { sum, norm, members, seconds: self.seconds + other.seconds }
    }

    fn cosine(&self, other: &Self) -> f32 {
        self.sum.dot(&other.sum) / (self.norm * other.norm)
    }

    /// How much of its pieces' likeness to it the `others` leave unexplained; at most 1. Each part of
    /// a piece is compared with whichever of them is nearest to that part. A like voice that the
    /// segmenter tells apart explains nothing.
    fn novelty(&self, others: &[Self], pieces: &[&Piece]) -> f32 {
        let explains =
            |it: &&Self| self.cosine(it) <= SAME_CENTRES || !self.is_told_apart(it, pieces);
        let others = Vec::from_iter(others.iter().filter(explains));
        let (mut likeness, mut explained) = (0.0_f32, 0.0);
        for Piece { embeddings, .. } in self.members.iter().map(|&index| pieces[index]) {
            for part in embeddings.outer_iter().skip(usize::from(embeddings.nrows() > 1)) {
                let cosine = |cluster: &Self| part.dot(&cluster.sum) / cluster.norm;
                likeness += cosine(self);
                explained += others.iter().copied().map(cosine).fold(0.0, f32::max);
            }
        }
        1.0 - explained / likeness.max(f32::MIN_POSITIVE)
    }

    /// Whether it has `enough` seconds within one [`STRETCH`] of `pieces`, beside the `larger` voices.
    fn is_voice(&self, larger: &[Self], enough: f32, pieces: &[&Piece]) -> bool {
        let weight = (self.novelty(larger, pieces) / NOVEL).clamp(0.0, 1.0).powi(3);
        let counted = Vec::from_iter(self.members.iter().map(|&index| {
            let has = |index| self.members.binary_search(&index).is_ok();
            let is_lone = !has(index.wrapping_sub(1)) && !has(index + 1);
            (index, seconds(&pieces[index].span) * weight * if is_lone { LONE_WEIGHT } else { 1.0 })
        }));
        counted.iter().enumerate().any(|(at, (first, _))| {
            let near = counted[at..].iter().take_while(|(index, _)| *index < first + STRETCH);
            near.map(|(_, seconds)| seconds).sum::<f32>() >= enough
        })
    }

    fn is_told_apart(&self, other: &Self, pieces: &[&Piece]) -> bool {
        self.track_changes(other, pieces) + other.track_changes(self, pieces) >= TOLD_APART
    }

    /// How much more often the track changes than stays, from a piece of this to the next, of `other`.
    fn track_changes(&self, other: &Self, pieces: &[&Piece]) -> i32 {
        let followed =
            self.members.iter().filter(|it| other.members.binary_search(&(*it + 1)).is_ok());
        let pairs = followed.map(|&index| (pieces[index], pieces[index + 1]));
        let near = pairs.filter(|(a, b)| seconds(&(a.span.end..b.span.start)) < NEAR_SECONDS);
        near.map(|(a, b)| if a.active == b.active { -1 } else { 1 }).sum()
    }
}

/// The centre of each voice as a unit vector, the one that speaks most first. There are `count` of
/// them, if that is given and there are as many pieces to tell by.
pub fn voices(pieces: &[Piece], count: Option<usize>) -> Vec<Array1<f32>> {
    let least = count.unwrap_or(1);
    let members = members(pieces, least);
    let speech: f32 = members.iter().map(|piece| seconds(&piece.span)).sum();
    let enough = LEAST_SHARE * speech * STRETCH as f32 / members.len().max(STRETCH) as f32;

    let mut found = Vec::new();
    for (strictness, drops_small) in ATTEMPTS {
        found.clear();
        for cluster in cluster(&members, strictness) {
            // A given count may ask for voices that are alike, so their likeness is no fault then.
            let larger = if count.is_none() { &found[..] } else { &[] };
            if !drops_small || cluster.is_voice(larger, enough, &members) {
                found.push(cluster);
            }
        }
        if found.len() >= least {
            break;
        }
    }
    // Ward's criterion: a little speech joins more readily than much, however unlike the rest it is.
    let closeness = |a: &Cluster, b: &Cluster| {
        Some((1.0 / a.seconds + 1.0 / b.seconds) / (1.0 - a.cosine(b)).max(f32::EPSILON))
    };
    let found = join(found, count.unwrap_or(MAX_SPEAKERS), closeness);
    found.into_iter().map(|cluster| cluster.sum / cluster.norm).collect()
}

/// The reliable pieces or, if there are fewer than `least`, that many of the best there are.
fn members(pieces: &[Piece], least: usize) -> Vec<&Piece> {
    let mut embedded = Vec::from_iter(pieces.iter().filter(|piece| !piece.embeddings.is_empty()));
    let is_reliable = |it: &&Piece| it.is_one_voice() && seconds(&it.heard) >= RELIABLE_SECONDS;
    if embedded.iter().copied().filter(is_reliable).count() >= least {
        embedded.retain(is_reliable);
    } else {
        embedded.sort_by_key(|piece| (piece.is_one_voice(), piece.heard.end - piece.heard.start));
        embedded.drain(..embedded.len().saturating_sub(least));
        embedded.sort_by_key(|piece| piece.span.start);
    }
    embedded
}

fn cluster(pieces: &[&Piece], strictness: f32) -> Vec<Cluster> {
    let by_pieces = |a: &Cluster, b: &Cluster| {
        let pairs = (a.members.len() * b.members.len()) as f32;
        Some(a.sum.dot(&b.sum) / pairs).filter(|it| *it > SAME_PIECES + strictness)
    };
    let by_centres = |a: &Cluster, b: &Cluster| {
        let likeness = a.cosine(b) * (1.0 + NOISY_SECONDS / a.seconds.min(b.seconds));
        let is_enough = |likeness: &f32| strictness < 1.0 && *likeness > SAME_CENTRES + strictness;
        let likeness = Some(likeness).filter(is_enough)?;
        let contrast = if a.is_told_apart(b, pieces) { CONTRAST } else { 0.0 };
        Some(likeness - contrast).filter(is_enough)
    };
    let in_block = |block: &[Cluster]| join(join(block.to_vec(), 1, by_pieces), 1, by_centres);
    let mut clusters = Vec::from_iter((0..).zip(pieces).map(|(at, piece)| Cluster::of(at, piece)));
    while clusters.len() > BLOCK {
        let blocks = clusters.chunks(BLOCK).map(in_block);
        clusters = blocks.flat_map(|block| block.into_iter().take(BLOCK / 4)).collect();
    }
    in_block(&clusters)
}

/// Joins the two most alike until `least` are left, and puts the largest first. `likeness` is
/// positive, or `None` for a pair that must stay apart.
fn join(
    clusters: Vec<Cluster>,
    least: usize,
    likeness: impl Fn(&Cluster, &Cluster) -> Option<f32>,
) -> Vec<Cluster> {
    // A cluster that has been joined leaves a gap, so its pairs in the heap are seen to be stale.
    let (mut all, mut pairs) = (Vec::<Option<Cluster>>::new(), BinaryHeap::new());
    let add = |all: &mut Vec<Option<Cluster>>, pairs: &mut BinaryHeap<_>, new: Cluster| {
        for (index, other) in all.iter().enumerate() {
            // Positive floats are in the order of their bits.
            let key = other.as_ref().and_then(|other| likeness(other, &new)).map(f32::to_bits);
            pairs.extend(key.map(|key| (key, index, all.len())));
        }
        all.push(Some(new));
    };
    let mut left = clusters.len();
    clusters.into_iter().for_each(|cluster| add(&mut all, &mut pairs, cluster));
    while left > least
        && let Some((_, first, second)) = pairs.pop()
    {
        if let (Some(a), Some(b)) = (&all[first], &all[second]) {
            let joined = a.with(b);
            (all[first], all[second], left) = (None, None, left - 1);
            add(&mut all, &mut pairs, joined);
        }
    }
    let mut clusters = Vec::from_iter(all.into_iter().flatten());
    clusters.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    clusters
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, Axis};
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    const WIDTH: usize = 24;

    /// A piece of 1.5 s for each entry. Voice `i` lies on axis `i`, plus `shared` on the last axis.
    fn pieces(voices: impl IntoIterator<Item = usize>, shared: f32) -> Vec<Piece> {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let piece = |(index, voice): (u64, usize)| {
            let mut vector = Array1::from_shape_fn(WIDTH, |_| rng.random_range(-0.2..0.2_f32));
            vector[voice] += 1.0;
            vector[WIDTH - 1] += shared;
            let embeddings = (&vector / vector.dot(&vector).sqrt()).insert_axis(Axis(0));
            let span = index * 24_000..(index + 1) * 24_000;
            Piece { active: 1, heard: span.clone(), span, embeddings }
        };
        (0..).zip(voices).map(piece).collect()
    }

    /// The axis that each voice found lies nearest to.
    fn axes(pieces: &[Piece], count: Option<usize>) -> Vec<usize> {
        let axis = |it: Array1<f32>| (0..WIDTH - 1).max_by(|a, b| it[*a].total_cmp(&it[*b]));
        voices(pieces, count).into_iter().filter_map(axis).collect()
    }

    #[test]
    fn voices_are_found_across_blocks_and_a_stray_piece_is_none() {
        let order = (0..BLOCK + 50).map(|index| [0, 1, 0, 1, 0, 2][index % 6]).chain([9]);
        assert_eq!(axes(&pieces(order, 0.0), None), [0, 1, 2]);
    }

    #[test]
    fn in_a_long_recording_a_guest_is_a_voice_and_scattered_pieces_are_none() {
        // The strays are 2% of all the pieces, and the guest is 0.4%.
        let voice = |index| match index {
            1_000..1_008 => 2,
            _ if index % 50 == 24 => 9,
            _ => index / 3 % 2,
        };
        let mut pieces = pieces((0..3 * STRETCH).map(voice), 0.0);
        // As much again is overlap, which has no say.
        let (span, embeddings) = (0..24_000 * pieces.len() as u64, pieces[0].embeddings.clone());
        pieces.push(Piece { active: 0b11, heard: span.clone(), span, embeddings });
        let mut found = axes(&pieces, None);
        found.sort();
        assert_eq!(found, [0, 1, 2]);
    }

    #[test]
    fn a_little_speech_is_a_voice_only_if_the_larger_voices_do_not_explain_it() {
        // The parts of 21 pieces, which are 3% of all, lie between two axes each.
        let count = |parts: [[usize; 2]; 3]| {
            let mut pieces = pieces((0..STRETCH).map(|index| index / 3 % 3), 0.0);
            let mut embeddings = Array2::<f32>::zeros((4, WIDTH));
            for (row, axis) in (1..).zip(parts).flat_map(|(row, axes)| axes.map(|it| (row, it))) {
                embeddings[[0, axis]] += 1.0;
                embeddings[[row, axis]] += 1.0;
            }
            embeddings.outer_iter_mut().for_each(|mut row| row /= row.dot(&row).sqrt());
            pieces[300..321].iter_mut().for_each(|piece| piece.embeddings = embeddings.clone());
            voices(&pieces, None).len()
        };
        assert_eq!(count([[9, 9]; 3]), 4, "a guest");
        assert_eq!(count([[0, 0], [1, 1], [2, 2]]), 3, "quick changes of turn");
        assert_eq!(count([[0, 7], [0, 8], [0, 9]]), 3, "an odd passage");
    }

    /// Pieces have a cosine of 0.6 within a voice and 0.43 across, and the centres one of 0.69.
    fn like_voices(order: &[usize]) -> Vec<Piece> {
        let mut pieces = pieces(order.to_vec(), 0.0);
        let mut rng = ChaCha8Rng::seed_from_u64(2);
        for (piece, &voice) in pieces.iter_mut().zip(order) {
            let mut vector = Array1::from_shape_fn(192, |_| rng.random_range(-0.165..0.165_f32));
            (vector[voice], vector[2]) = (0.85, 1.35);
            piece.embeddings = (&vector / vector.dot(&vector).sqrt()).insert_axis(Axis(0));
        }
        pieces
    }

    #[test]
    fn two_like_voices_are_one_unless_the_segmenter_tells_them_apart() {
        // The second voice has half of the turns, or a twentieth.
        for (length, period) in [(30, 2), (240, 20)] {
            let order = Vec::from_iter((0..length).map(|at| usize::from(at / 3 % period == 1)));
            let mut pieces = like_voices(&order);
            assert_eq!(voices(&pieces, None).len(), 1);
            pieces.iter_mut().zip(order).for_each(|(piece, voice)| piece.active = 1 << voice);
            assert_eq!(voices(&pieces, None).len(), 2);
        }
    }

    #[test]
    fn a_given_count_finds_a_like_voice_that_says_little_before_a_stray() {
        let order = Vec::from_iter((0..240).map(|at| usize::from(at / 3 % 20 == 1)));
        let mut pieces = like_voices(&order);
        pieces[100].embeddings = Array2::from_shape_fn((1, 192), |(_, at)| f32::from(at == 9));
        assert_eq!(
            Vec::from_iter(voices(&pieces, Some(2)).iter().map(|it| it[1] > it[0] + 0.3)),
            [false, true]
        );
    }

    #[test]
    fn a_given_count_joins_or_parts_the_voices() {
        let order = || (0..30).map(|index| [0, 0, 0, 1, 1, 2][index % 6]);
        let alike = pieces(order(), 1.2);
        assert_eq!(axes(&alike, None), [0]);
        assert_eq!(axes(&alike, Some(3)), [0, 1, 2]);
        assert_eq!(axes(&pieces(order(), 0.0), Some(2)).len(), 2);
        assert_eq!(axes(&pieces([0; 9], 0.0), Some(4)), [0; 4]);
        assert_eq!(axes(&pieces([0, 1], 0.0), Some(5)).len(), 2);
        assert!(axes(&[], Some(2)).is_empty());
    }
}
