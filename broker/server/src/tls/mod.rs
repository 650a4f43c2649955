//! TLS for clients: its settings, the certificate files, and sockets that may or may not be encrypted.

mod certificates;
mod settings;
mod socket;

pub use self::certificates::{Audience, Certificates};
pub use self::settings::Settings;
pub use self::socket::{Encrypted, InProcess, Socket};
