//! How much a node takes on from its clients, given its memory and its file descriptors.

use std::sync::LazyLock;

use anyhow::ensure;

use crate::budget::Budget;
use crate::config::Config;
use crate::system;

const KIB: usize = 1024;
/// An idle connection takes 10 KiB here and 4 KiB in the kernel. The rest is left for messages.
const MEMORY_PER_CONNECTION: usize = 24 * KIB;
const MEMORY_PER_HTTP_CONNECTION: usize = 512 * KIB;
/// A TLS handshake can buffer 64 KiB.
const MEMORY_PER_HANDSHAKE: usize = 1024 * KIB;
/// A channel or a consumer takes 0.5 to 0.7 KiB.
const MEMORY_PER_CHANNEL: usize = 4 * KIB;
/// The most descriptors that sockets of clients leave for files, peers and listeners.
const RESERVED_FILES: usize = 2048;

/// The descriptors that clients may take, for their sockets and for the files that hold their unread output.
/// The rest are the disk's: a node that cannot open a segment must stop.
pub static CLIENT_FILES: LazyLock<Budget> = LazyLock::new(|| {
    let files = open_files_limit();
    Budget::new(files - reserved_files(files) / 2)
});

fn open_files_limit() -> usize {
    // 0 stands for no limit.
    usize::try_from(system::open_files_limit()).ok().filter(|&files| files > 0).unwrap_or(usize::MAX)
}

fn reserved_files(files: usize) -> usize {
    RESERVED_FILES.min(files / 4)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// AMQP and stream together.
    pub connections: usize,
    /// For the management API, and as many again for metrics.
    pub http_connections: usize,
    /// Connections over a limit that are being told so. More are closed without a word.
    pub refusals: usize,
    /// For each TLS listener.
    pub handshakes: usize,
    /// Channels and consumers together.
    pub channels: usize,
    pub transaction_bytes: usize,
    /// Of requests and answers that are on their way.
    pub http_body_bytes: usize,
    pub topology_bytes: usize,
}

impl Capacity {
    pub fn of(config: &Config) -> anyhow::Result<Self> {
        let files = open_files_limit();
        let memory =
            system::memory_limit().and_then(|bytes| usize::try_from(bytes).ok()).unwrap_or(usize::MAX);
        let mut capacity = Self::fitting(memory, files);
        if let Some(chosen) = config.max_connections {
            let most = capacity.connections_within(files);
            ensure!(
                chosen <= most,
                "WARREN_MAX_CONNECTIONS is {chosen}, but the limit of {files} open files leaves room for {most}"
            );
            capacity.connections = chosen;
        }
        // A restore sends the largest message in one request.
        capacity.http_body_bytes = capacity.http_body_bytes.max(config.max_message_bytes + 4096 * KIB);
        capacity.topology_bytes = config.max_topology_bytes.unwrap_or(capacity.topology_bytes);
        Ok(capacity)
    }

    pub fn fitting(memory: usize, files: usize) -> Self {
        let by_memory = Self {
            connections: memory / MEMORY_PER_CONNECTION,
            http_connections: (memory / MEMORY_PER_HTTP_CONNECTION).min(files / 16).clamp(8, 1024),
            refusals: (files / 32).clamp(4, 256),
            handshakes: (memory / MEMORY_PER_HANDSHAKE).clamp(16, 1024),
            channels: memory / MEMORY_PER_CHANNEL,
            transaction_bytes: memory / 4,
            http_body_bytes: memory / 8,
            topology_bytes: memory / 3,
        };
        Self { connections: by_memory.connections.min(by_memory.connections_within(files)), ..by_memory }
    }

    fn connections_within(&self, files: usize) -> usize {
        files.saturating_sub(reserved_files(files) + 2 * self.http_connections + self.refusals)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_fit_both_the_memory_and_the_descriptors() {
        for (memory, files, connections, http_connections) in [
            (256 << 20, 1 << 20, 10_922, 512),
            (256 << 20, 16_384, 10_922, 512),
            (2 << 30, 1 << 20, 87_381, 1024),
            (2 << 30, 16_384, 12_032, 1024),
            (2 << 30, 1024, 608, 64),
        ] {
            let capacity = Capacity::fitting(memory, files);
            assert_eq!((capacity.connections, capacity.http_connections), (connections, http_connections));
        }
    }
}
