//! Finds a phrase that the model repeats. After enough other text, the compression ratio misses it.

/// People say things two or three times, and a word or two more often than that.
const FEWEST_TIMES: usize = 4;
const FEWEST_TOKENS: usize = 16;

/// The index in `tokens` where a phrase that loops starts its second time. Only the tokens below
/// `end` are text, and the timestamps between them don't count.
pub fn loop_start(tokens: &[u32], end: u32) -> Option<usize> {
    let text: Vec<(usize, u32)> =
        tokens.iter().copied().enumerate().filter(|it| it.1 < end).collect();
    let start_with = |period: usize| {
        let repeated = (FEWEST_TIMES * period).max(FEWEST_TOKENS) - period;
        let mut run = 0;
        let last = (period..text.len()).find(|&at| {
            run = if text[at].1 == text[at - period].1 { run + 1 } else { 0 };
            run == repeated
        })?;
        Some(text[last + 1 - repeated].0)
    };
    (1..=text.len() / FEWEST_TIMES).filter_map(start_with).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: u32 = 100;

    #[test]
    fn a_line_loops_from_its_fourth_time_whatever_its_timestamps() {
        let said = |times: u32| {
            let lines = (0..times).flat_map(|line| [200 + line, 1, 2, 3, 4, 5, 201 + line]);
            Vec::from_iter((10..60).chain(lines))
        };
        assert_eq!(loop_start(&said(3), END), None);
        assert_eq!(loop_start(&said(4), END), Some(58));
        assert_eq!(loop_start(&said(10), END), Some(58));
    }

    #[test]
    fn a_word_may_be_said_more_often() {
        assert_eq!(loop_start(&[1, 2].repeat(7), END), None);
        assert_eq!(loop_start(&[1, 2].repeat(8), END), Some(2));
        assert_eq!(loop_start(&[], END), None);
    }
}
