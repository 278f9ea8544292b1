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
