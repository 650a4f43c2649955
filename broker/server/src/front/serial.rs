//! Numbers that name a ticket, a consumer or one opening of a channel.

/// Never reused within a connection. The low bits hold the channel number, so that whatever comes
/// back under a serial finds its channel without another index. Packs belong to channel 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Serial(pub u64);

const CHANNEL_BITS: u32 = u16::BITS;

impl Serial {
    pub fn channel(self) -> u16 {
        (self.0 % (1 << CHANNEL_BITS)) as u16
    }
}

#[derive(Default)]
pub struct Serials(u64);

impl Serials {
    pub fn next(&mut self, channel: u16) -> Serial {
        self.0 += 1;
        Serial((self.0 << CHANNEL_BITS) | u64::from(channel))
    }
}
