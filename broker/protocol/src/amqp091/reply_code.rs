//! The codes in `connection.close`, `channel.close` and `basic.return`.

macro_rules! reply_codes {
    ($($variant:ident = $code:literal $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ReplyCode {
            $($variant = $code,)*
        }

        impl ReplyCode {
            /// What a reply text starts with.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

reply_codes! {
    Success = 200 "REPLY_SUCCESS",
    ContentTooLarge = 311 "CONTENT_TOO_LARGE",
    NoRoute = 312 "NO_ROUTE",
    NoConsumers = 313 "NO_CONSUMERS",
    ConnectionForced = 320 "CONNECTION_FORCED",
    InvalidPath = 402 "INVALID_PATH",
    AccessRefused = 403 "ACCESS_REFUSED",
    NotFound = 404 "NOT_FOUND",
    ResourceLocked = 405 "RESOURCE_LOCKED",
    PreconditionFailed = 406 "PRECONDITION_FAILED",
    FrameError = 501 "FRAME_ERROR",
    SyntaxError = 502 "SYNTAX_ERROR",
    CommandInvalid = 503 "COMMAND_INVALID",
    ChannelError = 504 "CHANNEL_ERROR",
    UnexpectedFrame = 505 "UNEXPECTED_FRAME",
    ResourceError = 506 "RESOURCE_ERROR",
    NotAllowed = 530 "NOT_ALLOWED",
    NotImplemented = 540 "NOT_IMPLEMENTED",
    InternalError = 541 "INTERNAL_ERROR",
}

impl ReplyCode {
    pub fn code(self) -> u16 {
        self as u16
    }

    /// Whether an error with this code ends the whole connection, and not just its channel.
    pub fn closes_connection(self) -> bool {
        matches!(self, Self::ConnectionForced | Self::InvalidPath) || self.code() >= 500
    }
}
