//! Beam search: several texts for one window grow side by side, each in a slot of its own.
//!
//! Each step extends every beam by its likeliest tokens, and keeps the likeliest results. One that
//! ends is set aside. Once as many have ended as there are beams, the one with the best mean log
//! probability wins.

use super::attempt::FinishReason;

/// A text so far.
#[derive(Clone, Default)]
pub struct Hypothesis {
    /// Text and timestamps, without the end token.
    pub tokens: Vec<u32>,
    /// One for each of `tokens`, and one more if the end token was drawn.
    pub log_probabilities: Vec<f32>,
}

impl Hypothesis {
    fn total(&self) -> f32 {
        self.log_probabilities.iter().sum()
    }

    fn mean(&self) -> f32 {
        self.total() / self.log_probabilities.len() as f32
    }
}

pub struct Beam {
    pub slot: usize,
    pub text: Hypothesis,
}

/// A slot must take over another's KV before the next step.
#[derive(Debug, PartialEq)]
pub struct Branch {
    pub from: usize,
    pub to: usize,
    /// The two differ only in this many of `from`'s last positions.
    pub differing: usize,
}

pub enum SearchStep {
    /// After these copies, each beam's last token is to be fed to its slot.
    Continue(Vec<Branch>),
    Finished(Hypothesis, FinishReason),
}

pub struct BeamSearch {
    slots: Vec<usize>,
    end: u32,
    /// The token limit, and the ending to report if it is reached.
    limit: (usize, FinishReason),
    live: Vec<Beam>,
    finished: Vec<(Hypothesis, FinishReason)>,
}

impl BeamSearch {
    /// Every slot holds the prompt. The search starts from the first alone.
    pub fn new(slots: &[usize], end: u32, limit: (usize, FinishReason)) -> Self {
        let first = Beam { slot: slots[0], text: Hypothesis::default() };
        Self { slots: slots.to_vec(), end, limit, live: vec![first], finished: Vec::new() }
    }

    pub fn beams(&self) -> &[Beam] {
        &self.live
    }

    /// How many next tokens each beam should offer. One beam may fill every slot, and also end.
    pub fn candidates_needed(&self) -> usize {
        self.slots.len() + 1
    }

    /// `candidates` has each beam's likeliest tokens, with their log probabilities.
    pub fn advance(&mut self, candidates: &[Vec<(u32, f32)>]) -> SearchStep {
        let mut ranked = Vec::new();
        for (parent, (beam, tokens)) in self.live.iter().zip(candidates).enumerate() {
            let total = beam.text.total();
            ranked.extend(tokens.iter().map(|&(token, step)| (total + step, parent, token, step)));
        }
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));

        let mut children = Vec::new();
        for (_, parent, token, log_probability) in ranked {
            if children.len() == self.slots.len() {
                break;
            }
            let mut text = self.live[parent].text.clone();
            text.log_probabilities.push(log_probability);
            if token == self.end {
                self.finished.push((text, FinishReason::EndToken));
            } else {
                text.tokens.push(token);
                children.push((parent, text));
            }
        }

        let has_room = children.first().is_some_and(|(_, text)| text.tokens.len() < self.limit.0);
        if self.finished.len() < self.slots.len() {
            if has_room {
                return SearchStep::Continue(self.place(children));
            }
            self.finished.extend(children.into_iter().map(|(_, text)| (text, self.limit.1)));
        }
        let best = self.finished.drain(..).max_by(|a, b| a.0.mean().total_cmp(&b.0.mean()));
        let (text, ending) = best.unwrap_or((Hypothesis::default(), FinishReason::EndToken));
        SearchStep::Finished(text, ending)
    }

    /// A beam's first child stays in its slot, and the others move to slots that no child stays in.
    fn place(&mut self, children: Vec<(usize, Hypothesis)>) -> Vec<Branch> {
        let parents = std::mem::take(&mut self.live);
        let is_kept =
            |slot: &usize| children.iter().any(|(parent, _)| parents[*parent].slot == *slot);
        let vacant = Vec::from_iter(self.slots.iter().copied().filter(|slot| !is_kept(slot)));
        let (mut vacant, mut branches) = (vacant.into_iter(), Vec::new());
        for (parent, text) in children {
            let Beam { slot: from, text: Hypothesis { tokens, .. } } = &parents[parent];
            let mut slot = *from;
            if self.live.iter().any(|beam| beam.slot == slot) {
                let Some(to) = vacant.next() else { break };
                let replaced = parents.iter().find(|beam| beam.slot == to);
                let replaced = replaced.map_or(&[][..], |beam| &beam.text.tokens);
                let common = tokens.iter().zip(replaced).take_while(|(a, b)| a == b).count();
                branches.push(Branch { from: *from, to, differing: tokens.len() - common });
                slot = to;
            }
            self.live.push(Beam { slot, text });
        }
        branches
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    const END: u32 = 0;

    /// Searches a model that gives each token's probability after some tokens. The model sees only
    /// what the slot holds, so a wrong copy changes the result.
    fn search(
        slots: &[usize],
        limit: usize,
        model: impl Fn(&[u32]) -> Vec<f32>,
    ) -> (Vec<u32>, FinishReason) {
        let mut search = BeamSearch::new(slots, END, (limit, FinishReason::MaxTokens));
        let mut held = BTreeMap::from_iter(slots.iter().map(|&slot| (slot, Vec::new())));
        loop {
            let offer = |beam: &Beam| {
                assert_eq!(held[&beam.slot], beam.text.tokens);
                let tokens = (0..).zip(model(&held[&beam.slot])).filter(|(_, p)| *p > 0.0);
                tokens.map(|(token, probability)| (token, probability.ln())).collect()
            };
            match search.advance(&Vec::from_iter(search.beams().iter().map(offer))) {
                SearchStep::Finished(text, ending) => return (text.tokens, ending),
                SearchStep::Continue(branches) => {
                    for Branch { from, to, differing } in branches {
                        let common = held[&from].len() - differing;
                        held.insert(to, [&held[&to][..common], &held[&from][common..]].concat());
                    }
                }
            }
            for beam in search.beams() {
                held.get_mut(&beam.slot).unwrap().extend(beam.text.tokens.last());
            }
        }
    }

    #[test]
    fn a_second_beam_finds_the_text_that_a_likelier_first_token_hides() {
        let model = |tokens: &[u32]| match tokens {
            [] => vec![0.0, 0.6, 0.4],
            [1] => vec![0.4, 0.3, 0.3],
            _ => vec![0.9, 0.05, 0.05],
        };
        assert_eq!(search(&[3], 9, model), (vec![1], FinishReason::EndToken));
        assert_eq!(search(&[3, 1], 9, model), (vec![2], FinishReason::EndToken));
    }

    #[test]
    fn every_slot_holds_its_beams_tokens_until_the_limit() {
        for seed in 0..20 {
            let model = |tokens: &[u32]| {
                let state = tokens.iter().fold(seed, |state: u64, &it| state * 7 + u64::from(it));
                let mut random = ChaCha8Rng::seed_from_u64(state);
                // Some steps offer fewer tokens than there are slots, as the timestamp rules do.
                let count = random.random_range(1..7);
                [0.0].into_iter().chain((0..count).map(|_| random.random_range(0.1..1.0))).collect()
            };
            let (tokens, ending) = search(&[4, 0, 7, 2], 12, model);
            assert_eq!((tokens.len(), ending), (12, FinishReason::MaxTokens));
        }
    }
}
