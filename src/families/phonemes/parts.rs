//! Cuts text into parts that fit a limit in bytes.

/// Cuts after spaces where there are any. `max_bytes` is at least 4, the longest character.
pub fn parts(mut text: &str, max_bytes: usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let head = &text[..text.floor_char_boundary(max_bytes)];
        let space = head.rfind(' ').filter(|_| head.len() < text.len());
        let part;
        (part, text) = text.split_at(space.map_or(head.len(), |at| at + 1));
        (!part.is_empty()).then_some(part)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_bounded_and_lose_nothing() {
        assert_eq!(parts("ab cd ef", 6).collect::<Vec<_>>(), ["ab cd ", "ef"]);
        assert_eq!(parts("語語 a", 4).collect::<Vec<_>>(), ["語", "語 ", "a"]);
        assert_eq!(parts("", 4).count(), 0);
    }
}
