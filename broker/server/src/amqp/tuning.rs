//! What the node proposes in `connection.tune`.

use clap::Args;

use super::limits::{CHANNEL_MAX, FRAME_MAX, FRAME_MIN, HEARTBEAT_SECONDS};

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "AMQP 0-9-1")]
pub struct Tuning {
    /// The heartbeat timeout that clients are offered; 0 offers none.
    #[arg(long, env = "WARREN_HEARTBEAT_SECONDS", default_value_t = HEARTBEAT_SECONDS, value_name = "SECONDS")]
    pub heartbeat_seconds: u16,

    /// The most channels on one connection.
    #[arg(long, env = "WARREN_CHANNEL_MAX", default_value_t = CHANNEL_MAX, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub channel_max: u16,

    /// The largest frame.
    #[arg(long, env = "WARREN_FRAME_MAX_BYTES", default_value_t = FRAME_MAX, value_name = "BYTES")]
    #[arg(value_parser = clap::value_parser!(u32).range(i64::from(FRAME_MIN)..=i64::from(FRAME_MAX)))]
    pub frame_max_bytes: u32,
}

#[cfg(test)]
impl Default for Tuning {
    fn default() -> Self {
        Self { heartbeat_seconds: HEARTBEAT_SECONDS, channel_max: CHANNEL_MAX, frame_max_bytes: FRAME_MAX }
    }
}
