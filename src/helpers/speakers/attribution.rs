//! Gives each part of each piece to a voice, and joins the parts into spans of one voice's speech.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView1, Axis, stack};

use super::chain::{best, in_context};
use super::pieces::{Piece, seconds};
use super::tracks::{Active, TRACKS, tracks_in};

/// A part's score for a voice is its cosine times its seconds. A change of voice within a track
/// costs this much, and less by a factor of e for every `TRACK_MEMORY` seconds of pause before it.
const CHANGE_COST: f32 = 0.11;
const TRACK_MEMORY: f32 = 3.0;
/// A speaker's turn goes on through a pause of up to this many seconds, if nobody else speaks.
const LONGEST_PAUSE: f32 = 1.2;
/// A shorter one holds no word. It is mostly the segmenter's doubt at the edge of another's turn.
const SHORTEST_TURN: f32 = 0.2;

struct Part {
    span: Range<u64>,
    active: Active,
    /// For each voice.
    scores: Array1<f32>,
    /// The same for each of its tracks, given the rest of that track.
    totals: Vec<Array1<f32>>,
}

/// Each span with its voice's index in `centres`, in order of start. Two voices' spans may overlap.
pub fn spans(pieces: &[Piece], centres: &[Array1<f32>]) -> Vec<(Range<u64>, usize)> {
    let mut parts = Vec::from_iter(pieces.iter().flat_map(|piece| parts_of(piece, centres)));
    (0..TRACKS).for_each(|track| follow_track(&mut parts, track));

    let mut spans: Vec<(Range<u64>, usize)> = Vec::new();
    let (mut latest_of, mut speech_end) = (vec![None; centres.len().max(1)], 0);
    for part in &parts {
        for voice in voices_of(part) {
            let goes_on = |&index: &usize| {
                let end = spans[index].0.end;
                end == speech_end && seconds(&(end..part.span.start)) <= LONGEST_PAUSE
            };
            match latest_of[voice].filter(goes_on) {
                Some(index) => spans[index].0.end = part.span.end,
                None => {
                    latest_of[voice] = Some(spans.len());
                    spans.push((part.span.clone(), voice));
                }
            }
        }
        speech_end = part.span.end;
    }
    spans.retain(|(span, _)| seconds(span) >= SHORTEST_TURN);
    spans
}

fn parts_of(piece: &Piece, centres: &[Array1<f32>]) -> Vec<Part> {
    let Piece { active, span, heard, embeddings } = piece;
    let part = |span: Range<u64>, embedding: Option<ArrayView1<f32>>| {
        let mut scores = Array1::zeros(centres.len().max(1));
        for (score, centre) in scores.iter_mut().zip(centres) {
            *score = embedding.map_or(0.0, |it| it.dot(centre)) * seconds(&span);
        }
        Part { span, active: *active, scores, totals: Vec::new() }
    };
    let count = embeddings.nrows().saturating_sub(1) as u64;
    if count == 0 {
        return vec![part(span.clone(), embeddings.outer_iter().next())];
    }
    let bound = |index| match index == count {
        true => span.end,
        false => span.start.max(heard.start + index * (heard.end - heard.start) / count),
    };
    let spans = (0..count).map(|index| bound(index)..bound(index + 1));
    let parts = spans.zip(embeddings.outer_iter().skip(1)).filter(|(span, _)| !span.is_empty());
    parts.map(|(span, embedding)| part(span, Some(embedding))).collect()
}

fn follow_track(parts: &mut [Part], track: usize) {
    let speaks = |part: &&mut Part| tracks_in(part.active).any(|it| it == track);
    let mut own = Vec::from_iter(parts.iter_mut().filter(speaks));
    let rows = Vec::from_iter(own.iter().map(|part| part.scores.view()));
    // It fails only for a track with no parts.
    let Ok(scores): Result<Array2<f32>, _> = stack(Axis(0), &rows) else { return };
    let totals = in_context(&scores, |index| {
        let pause = seconds(&(own[index].span.end..own[index + 1].span.start));
        CHANGE_COST * (-pause / TRACK_MEMORY).exp()
    });
    own.iter_mut().zip(totals.rows()).for_each(|(part, row)| part.totals.push(row.to_owned()));
}

/// Two tracks that speak at once are two voices, if the recording has two.
fn voices_of(part: &Part) -> Vec<usize> {
    let besides = |totals: &Array1<f32>, taken: usize| {
        let mut totals = totals.clone();
        totals[taken] = f32::NEG_INFINITY;
        best(totals.view())
    };
    match &part.totals[..] {
        [first, second] if first.len() > 1 => {
            let (a, b) = (best(first.view()), best(second.view()));
            let pairs = [[a, besides(second, a)], [besides(first, b), b]];
            let total = |[a, b]: [usize; 2]| first[a] + second[b];
            pairs[usize::from(total(pairs[1]) > total(pairs[0]))].into()
        }
        totals => totals.iter().take(1).map(|it| best(it.view())).collect(),
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{arr2, array};

    use super::*;

    const A: [f32; 2] = [1.0, 0.0];
    const B: [f32; 2] = [0.0, 1.0];

    /// Its tracks, its span in tenths of a second, and its embeddings.
    type Given<'a> = (Active, Range<u64>, &'a [[f32; 2]]);

    fn spans_of(pieces: &[Given]) -> Vec<(Range<u64>, usize)> {
        let pieces = Vec::from_iter(pieces.iter().map(|(active, span, embeddings)| {
            let span = span.start * 1600..span.end * 1600;
            Piece { active: *active, heard: span.clone(), span, embeddings: arr2(embeddings) }
        }));
        let found = spans(&pieces, &[array![1.0, 0.0], array![0.0, 1.0]]).into_iter();
        found.map(|(span, voice)| (span.start / 1600..span.end / 1600, voice)).collect()
    }

    #[test]
    fn a_change_within_a_piece_is_placed_by_its_parts() {
        let pieces = [(1, 0..15, &[A, A, A, B][..]), (1, 15..30, &[B; 4])];
        assert_eq!(spans_of(&pieces), [(0..10, 0), (10..30, 1)]);
    }

    #[test]
    fn overlap_is_two_voices_and_a_scrap_follows_its_track() {
        let pieces = [(1, 0..10, &[B][..]), (3, 10..20, &[B]), (1, 20..21, &[]), (2, 21..22, &[])];
        assert_eq!(spans_of(&pieces)[..2], [(0..22, 1), (10..20, 0)]);
    }

    #[test]
    fn a_turn_spans_a_short_pause_unless_another_speaks_in_it() {
        let pieces =
            [(1, 0..10, &[A][..]), (1, 20..30, &[A]), (2, 30..35, &[B]), (1, 35..45, &[A])];
        assert_eq!(spans_of(&pieces), [(0..30, 0), (30..35, 1), (35..45, 0)]);
        assert_eq!(spans_of(&[(1, 0..10, &[A]), (1, 30..40, &[A])]).len(), 2);
    }
}
