//! What the node offers to a client that connects.

use clap::Args;

use super::limits::{CHANNEL_MAX, FRAME_MAX, FRAME_MIN, HEARTBEAT_SECONDS};

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "AMQP")]
pub struct Tuning {
    /// The heartbeat timeout that clients are offered; 0 offers none.
    #[arg(long, env = "WARREN_HEARTBEAT_SECONDS", default_value_t = HEARTBEAT_SECONDS, value_name = "SECONDS")]
    pub heartbeat_seconds: u16,

    /// The most channels, or AMQP 1.0 sessions, on one connection.
    #[arg(long, env = "WARREN_CHANNEL_MAX", default_value_t = CHANNEL_MAX, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub channel_max: u16,

    /// The largest frame.
    #[arg(long, env = "WARREN_FRAME_MAX_BYTES", default_value_t = FRAME_MAX, value_name = "BYTES")]
    #[arg(value_parser = clap::value_parser!(u32).range(i64::from(FRAME_MIN)..=i64::from(FRAME_MAX)))]
    pub frame_max_bytes: u32,
}

#[derive(Args)]
#[command(next_help_heading = "AMQP")]
pub struct Anonymous {
    /// Whom an AMQP 1.0 client that uses SASL ANONYMOUS logs in as; `none` turns that mechanism off.
    #[arg(long, env = "WARREN_ANONYMOUS_LOGIN_USER", default_value = "guest", value_name = "NAME")]
    anonymous_login_user: String,

    /// That user's password, which is checked as if the client had sent it [default: guest]
    #[arg(long, env = "WARREN_ANONYMOUS_LOGIN_PASSWORD", hide_env_values = true, value_name = "PASSWORD")]
    anonymous_login_password: Option<String>,
}

impl Anonymous {
    pub fn credentials(&self) -> Option<(String, String)> {
        let password = self.anonymous_login_password.as_deref().unwrap_or("guest");
        (self.anonymous_login_user != "none")
            .then(|| (self.anonymous_login_user.clone(), password.to_owned()))
    }
}

#[cfg(test)]
impl Default for Tuning {
    fn default() -> Self {
        Self { heartbeat_seconds: HEARTBEAT_SECONDS, channel_max: CHANNEL_MAX, frame_max_bytes: FRAME_MAX }
    }
}
