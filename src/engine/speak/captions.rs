//! When each piece of a text, and each of its written words, is spoken.

use std::collections::VecDeque;
use std::ops::Range;

use super::source::Block;
use crate::audio::audible_part;
use crate::text::{Piece, Segment, Word, WrittenWord, joiner, spoken_length};

/// Fewer seconds than this between two words are no pause. A model gives each space a duration, in
/// which one word runs into the next.
const SHORTEST_PAUSE: f64 = 0.2;

/// Places are counted in the samples that the model has made, until a piece ends.
pub struct Captions {
    pub segments: Vec<Segment>,
    /// The piece that is being spoken, and those after it.
    pieces: VecDeque<Piece>,
    /// The samples of that piece so far, and the part from their first sound to their last.
    heard: Range<usize>,
    audible: Option<Range<usize>>,
    /// As in [`Block::words`].
    words: Vec<(usize, Range<usize>)>,
    /// The model's samples in a second of the output, which may be stretched.
    samples_per_second: f64,
}

impl Captions {
    pub fn new(samples_per_second: f32) -> Self {
        Self {
            segments: Vec::new(),
            pieces: VecDeque::new(),
            heard: 0..0,
            audible: None,
            words: Vec::new(),
            samples_per_second: samples_per_second.into(),
        }
    }

    pub fn expect(&mut self, pieces: &[Piece]) {
        self.pieces.extend(pieces.iter().cloned());
    }

    pub fn hear(&mut self, block: &Block) {
        let offset = self.heard.end;
        let placed = |samples: &Range<usize>| offset + samples.start..offset + samples.end;
        self.words.extend(block.words.iter().map(|(start, samples)| (*start, placed(samples))));
        if let Some(part) = audible_part(&block.samples) {
            extend(&mut self.audible, placed(&part));
        }
        self.heard.end += block.samples.len();
    }

    /// Adds the piece's segment. Pauses have put `added` samples before it in all.
    pub fn end_piece(&mut self, added: usize) {
        if let Some(piece) = self.pieces.pop_front() {
            self.add_segment(&piece.words(), added);
        }
    }

    fn add_segment(&mut self, written: &[WrittenWord], added: usize) {
        let (heard, spoken) = (self.heard.clone(), std::mem::take(&mut self.words));
        let audible = self.audible.take().unwrap_or(heard);
        self.heard.start = self.heard.end;
        // A model's first and last durations take in the silence around its speech.
        let seconds = |sample: usize| {
            (added + sample.clamp(audible.start, audible.end)) as f64 / self.samples_per_second
        };
        let (start, end) = (seconds(audible.start), seconds(audible.end));
        if written.is_empty() {
            // The piece is the rest of one word's long reading.
            if let Some(last) = self.segments.last_mut() {
                last.end = end;
                last.words.last_mut().into_iter().for_each(|word| word.end = end);
            }
            return;
        }
        let mut segment = Segment::new(start, end, String::new());
        for WrittenWord { text, .. } in written {
            segment.text.extend([joiner(&segment.text, text), text]);
        }
        for (texts, samples) in timed_groups(written, &spoken) {
            segment.words.extend(shared_out(&texts, seconds(samples.start), seconds(samples.end)));
        }
        close_gaps(&mut segment.words);
        self.segments.push(segment);
    }
}

/// Each written word with the samples of its reading. One that has none of its own, as a dash or a
/// skipped word has not, goes with its neighbour.
fn timed_groups<'a>(
    written: &'a [WrittenWord],
    spoken: &[(usize, Range<usize>)],
) -> Vec<(Vec<&'a str>, Range<usize>)> {
    let mut times = vec![None; written.len()];
    for (start, samples) in spoken {
        let later = written.partition_point(|word| word.spoken.start <= *start);
        extend(&mut times[later.saturating_sub(1)], samples.clone());
    }
    let (mut groups, mut texts) = (Vec::new(), Vec::new());
    for (word, samples) in written.iter().zip(times) {
        texts.extend(word.text.split_whitespace());
        match (samples, groups.last_mut()) {
            (Some(samples), _) => groups.push((std::mem::take(&mut texts), samples)),
            (None, Some((earlier, _))) => earlier.append(&mut texts),
            (None, None) => {}
        }
    }
    groups
}

/// Divides a time among words that are read as one, such as `$5 million`, by their lengths.
fn shared_out(texts: &[&str], start: f64, end: f64) -> impl Iterator<Item = Word> {
    let total: usize = texts.iter().map(|text| spoken_length(text)).sum();
    let time = move |length: usize| start + (end - start) * length as f64 / total as f64;
    texts.iter().scan(0, move |length, text| {
        let start = time(*length);
        *length += spoken_length(text);
        Some(Word::certain(start, time(*length), text))
    })
}

fn close_gaps(words: &mut [Word]) {
    for next in 1..words.len() {
        let (end, start) = (words[next - 1].end, words[next].start);
        if start - end < SHORTEST_PAUSE {
            let middle = end.midpoint(start);
            (words[next - 1].end, words[next].start) = (middle, middle);
        }
    }
}

fn extend(range: &mut Option<Range<usize>>, later: Range<usize>) {
    range.get_or_insert(later.clone()).end = later.end;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ends a piece of these written words, whose readings start at these bytes.
    fn end(captions: &mut Captions, words: &[(&str, usize)], added: usize) {
        let word = |&(text, at): &(&str, usize)| WrittenWord { text: text.into(), spoken: at..at };
        captions.add_segment(&Vec::from_iter(words.iter().map(word)), added);
    }

    /// Ten samples, of which the first and the last are silent.
    fn block(words: &[(usize, Range<usize>)]) -> Block {
        let samples = [&[0.0][..], &[0.5; 8], &[0.0]].concat();
        Block { samples, words: words.to_vec(), ..Block::default() }
    }

    fn outline(captions: &Captions) -> Vec<String> {
        let word = |Word { text, start, end, .. }: &Word| format!(" {start}:{text}:{end}");
        let segment = |Segment { text, start, end, words, .. }: &Segment| {
            format!("{start}-{end} {text} |{}", String::from_iter(words.iter().map(word)))
        };
        captions.segments.iter().map(segment).collect()
    }

    #[test]
    fn a_written_word_lasts_from_its_first_spoken_word_to_its_last() {
        let mut captions = Captions::new(1.0);
        captions.hear(&block(&[(0, 0..2), (0, 2..3), (4, 4..8)]));
        captions.hear(&block(&[(8, 1..10)]));
        end(&mut captions, &[("Pay", 0), ("$2", 4)], 0);
        for words in [&[("Go", 0)][..], &[]] {
            captions.hear(&block(&[(0, 2..8)]));
            end(&mut captions, words, 5);
        }
        assert_eq!(outline(&captions), ["1-19 Pay $2 | 1:Pay:3 4:$2:19", "26-44 Go | 27:Go:44"]);
    }

    #[test]
    fn words_with_no_time_of_their_own_share_a_neighbours() {
        let mut captions = Captions::new(1.0);
        captions.hear(&block(&[(2, 1..4), (5, 4..9)]));
        end(&mut captions, &[("—", 0), ("Hi", 2), ("a bc", 5), ("Да", 9)], 0);
        assert_eq!(outline(&captions), ["1-9 — Hi a bc Да | 1:—:2 2:Hi:4 4:a:5 5:bc:7 7:Да:9"]);
    }

    #[test]
    fn words_meet_in_the_middle_of_a_space_but_not_of_a_pause() {
        let mut captions = Captions::new(8.0);
        captions.hear(&block(&[(0, 1..2), (2, 3..4), (4, 6..8)]));
        end(&mut captions, &[("a", 0), ("b,", 2), ("c", 4)], 0);
        assert_eq!(
            outline(&captions),
            ["0.125-1.125 a b, c | 0.125:a:0.3125 0.3125:b,:0.5 0.75:c:1"]
        );
    }

    #[test]
    fn without_durations_only_sentences_are_timed() {
        let mut captions = Captions::new(2.0);
        captions.hear(&block(&[]));
        end(&mut captions, &[("Hi", 0), ("all.", 3)], 3);
        assert_eq!(outline(&captions), ["2-6 Hi all. |"]);
    }
}
