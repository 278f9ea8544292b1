//! Matroska's syntax (RFC 8794 and RFC 9559): elements, and the frames in a block.

use super::super::integer;

pub const EBML: u32 = 0x1a45_dfa3;
pub const SEGMENT: u32 = 0x1853_8067;
pub const INFO: u32 = 0x1549_a966;
pub const TRACKS: u32 = 0x1654_ae6b;
pub const CLUSTER: u32 = 0x1f43_b675;
pub const TIMESTAMP: u32 = 0xe7;
pub const BLOCK_GROUP: u32 = 0xa0;
pub const BLOCK: u32 = 0xa1;
pub const SIMPLE_BLOCK: u32 = 0xa3;

/// The most bytes that an element's id and size take.
pub const MAX_HEADER: usize = 12;

/// The header of an element.
#[derive(Clone, Copy)]
pub struct Element {
    pub id: u32,
    /// The size of the body, which a live recording leaves open.
    pub size: Option<u64>,
    pub header_size: usize,
}

impl Element {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (_, id_size) = varint(bytes).filter(|(_, width)| *width <= 4)?;
        let (size, width) = varint(&bytes[id_size..])?;
        let size = Some(size).filter(|&size| size != (1 << (7 * width)) - 1);
        let id = integer(&bytes[..id_size], true) as u32;
        Some(Self { id, size, header_size: id_size + width })
    }

    /// Whether this may stand among the blocks and holds nothing that is needed. Sizes are limited
    /// so that damage which resembles an element doesn't hide much of what follows.
    pub fn is_skippable(self) -> bool {
        let most = match self.id {
            // SeekHead, Cues, Tags, Chapters and Attachments are too long an id to be chance.
            0x114d_9b74 | 0x1c53_bb6b | 0x1254_c367 | 0x1043_a770 | 0x1941_a469 | INFO | TRACKS => {
                u64::MAX
            }
            // Void, and a block's additions, codec state and slices.
            0xec | 0x75a1 | 0xa4 | 0x8e | 0x5854 => 1 << 20,
            // A checksum, a cluster's positions, and a block's duration, references and padding.
            0xbf | 0xa7 | 0xab | 0x9b | 0xfa | 0xfb | 0xfd | 0x75a2 => 8,
            _ => return false,
        };
        self.size.is_some_and(|size| size <= most)
    }
}

/// The value and width of the variable-length integer that starts `bytes`.
fn varint(bytes: &[u8]) -> Option<(u64, usize)> {
    let width = bytes.first().filter(|&&first| first != 0)?.leading_zeros() as usize + 1;
    Some((integer(bytes.get(..width)?, true) & ((1 << (7 * width)) - 1), width))
}

/// The id and body of each element in `body`, up to the first that is broken.
pub fn children(mut body: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let element = Element::parse(body)?;
        let child;
        (child, body) =
            body[element.header_size..].split_at_checked(element.size?.try_into().ok()?)?;
        Some((element.id, child))
    })
}

pub fn child(body: &[u8], id: u32) -> Option<&[u8]> {
    children(body).find(|child| child.0 == id).map(|child| child.1)
}

/// The bytes of an element.
pub fn encode(id: u32, body: &[u8]) -> Vec<u8> {
    let size = (1 << 56 | body.len() as u64).to_be_bytes();
    [&id.to_be_bytes()[id.leading_zeros() as usize / 8..], &size, body].concat()
}

/// The start of a block's body.
pub struct BlockHeader {
    pub track: u64,
    /// Ticks from the cluster's timestamp.
    pub offset: i16,
    lacing: u8,
    size: usize,
}

impl BlockHeader {
    pub const MAX_SIZE: usize = 11;

    pub fn parse(body: &[u8]) -> Option<Self> {
        let (track, width) = varint(body)?;
        let &[high, low, flags] = body[width..].first_chunk()?;
        let offset = i16::from_be_bytes([high, low]);
        Some(Self { track, offset, lacing: flags >> 1 & 3, size: width + 3 })
    }

    /// The frames in the block's whole `body`, or `None` if their sizes don't add up.
    pub fn frames(&self, body: &[u8]) -> Option<Vec<Vec<u8>>> {
        const XIPH: u8 = 1;
        const FIXED: u8 = 2;

        let mut rest = body.get(self.size..)?;
        // The last frame takes what is left, so its size isn't stored.
        let stored = if self.lacing == 0 { 0 } else { usize::from(*rest.split_off_first()?) };
        let mut sizes: Vec<usize> = Vec::new();
        for _ in 0..stored {
            let (size, width) = match (self.lacing, sizes.last()) {
                (XIPH, _) => {
                    let full = rest.iter().position(|&byte| byte != 255)?;
                    (255 * full + usize::from(rest[full]), full + 1)
                }
                (FIXED, _) => (rest.len() / (stored + 1), 0),
                (_, None) => varint(rest).map(|(size, width)| (size as usize, width))?,
                // Later sizes are differences, biased by half their range.
                (_, Some(last)) => {
                    let (biased, width) = varint(rest)?;
                    let bias = (1 << (7 * width - 1)) - 1;
                    (last.checked_add(biased as usize)?.checked_sub(bias)?, width)
                }
            };
            sizes.push(size);
            rest = &rest[width..];
        }
        let frames = sizes.into_iter().map(|size| Some(rest.split_off(..size)?.to_vec()));
        let mut frames: Vec<_> = frames.collect::<Option<_>>()?;
        frames.push(rest.to_vec());
        Some(frames)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_lacing_gives_its_frames() {
        let lengths = |flags: u8, lace: &[u8], payload: usize| {
            let body = [&[0x81, 0, 0, flags], lace, &vec![7; payload]].concat();
            let frames = BlockHeader::parse(&body)?.frames(&body)?;
            Some(frames.iter().map(Vec::len).collect::<Vec<_>>())
        };
        assert_eq!(lengths(0x80, &[], 9).unwrap(), [9]);
        assert_eq!(lengths(2, &[2, 255, 45, 255, 0], 600).unwrap(), [300, 255, 45]);
        assert_eq!(lengths(4, &[2], 600).unwrap(), [200; 3]);
        assert_eq!(lengths(6, &[2, 0x43, 0x20, 0x5e, 0xd3], 2300).unwrap(), [800, 500, 1000]);
        assert_eq!(lengths(6, &[2, 0x43, 0x20, 0x5e, 0xd3], 1200), None);
    }
}
