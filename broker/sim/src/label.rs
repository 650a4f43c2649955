//! Messages that say who sent them.

/// A message: who published it, and as which of its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    pub publisher: u32,
    pub sequence: u32,
}

impl Label {
    pub const LARGE: Self = Self { publisher: 0, sequence: 5 };

    /// The label, repeated. A few bodies are large, so that a short backlog fills a segment.
    pub fn body(self) -> Vec<u8> {
        let is_large = self.sequence % 16 == Self::LARGE.sequence;
        let repeats = if is_large { 1_000 } else { 1 + self.sequence as usize * 7_919 % 100 };
        (u64::from(self.publisher) << 32 | u64::from(self.sequence)).to_le_bytes().repeat(repeats)
    }

    /// `None` if the body is damaged.
    pub fn of(body: &[u8]) -> Option<Self> {
        let both = u64::from_le_bytes(*body.first_chunk()?);
        Some(Self { publisher: (both >> 32) as u32, sequence: both as u32 }).filter(|it| it.body() == body)
    }
}
