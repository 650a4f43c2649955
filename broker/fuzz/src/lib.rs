//! A check for each parser that Warren has. libFuzzer drives them through `main.rs`, and `tests/mutations.rs`
//! drives them with seeded mutations.
//!
//! A check panics if its parser does, or if what should come back unchanged does not. Its seeds come from
//! Warren's own encoders. Where a format has checksums, the check makes them right first.

mod checks;
mod mutation;
mod recording;
mod samples;

use checks::{amqp, amqp10, backup, conversion, files, http, metadata, replication, stream};
pub use mutation::try_mutations;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// A field of one byte becomes a value of 40, in a list that doubles, and a check holds a few copies.
const MEMORY_PER_BYTE: u64 = 512;

pub struct Target {
    pub name: &'static str,
    pub seeds: fn() -> Vec<Vec<u8>>,
    check: fn(&[u8]),
    /// The memory that a check may take whatever the size of its input.
    allowance: u64,
    /// How many the seeded test tries.
    pub mutations: u64,
}

impl Target {
    pub fn run(&self, input: &[u8]) {
        let peak = allocation_counter::measure(|| (self.check)(input)).bytes_max;
        let limit = self.allowance + MEMORY_PER_BYTE * input.len() as u64;
        assert!(peak <= limit, "{} bytes of input took {peak} bytes of memory", input.len());
    }
}

macro_rules! targets {
    ($($module:ident::$name:ident, $seeds:ident, $allowance:expr, $mutations:literal;)*) => {
        pub static TARGETS: &[Target] = &[$(Target {
            name: stringify!($name),
            seeds: $module::$seeds,
            check: $module::$name,
            allowance: $allowance,
            mutations: $mutations,
        },)*];
    };
}

targets! {
    amqp::amqp_frames, frame_seeds, 4 * KIB, 10_000;
    amqp::field_table, table_seeds, 4 * KIB, 3_000;
    amqp::amqp10_value, value_seeds, 4 * KIB, 5_000;
    amqp10::amqp10_frames, frame_seeds, 4 * KIB, 5_000;
    amqp10::amqp10_message, message_seeds, 16 * MIB, 2_000;
    amqp10::sql_filter, sql_seeds, 64 * KIB, 3_000;
    stream::stream_frames, frame_seeds, 4 * KIB, 10_000;
    stream::stream_record, record_seeds, 32 * MIB, 5_000;
    stream::sub_entry_batch, batch_seeds, 32 * MIB, 1_000;
    conversion::from_amqp10, record_seeds, 16 * MIB, 3_000;
    conversion::to_amqp10, message_seeds, 64 * KIB, 3_000;
    conversion::envelope, envelope_seeds, 4 * KIB, 5_000;
    conversion::dead_letter, message_seeds, 4 * MIB, 2_000;
    metadata::pattern, pattern_seeds, 16 * MIB, 300;
    metadata::topic_keys, topic_seeds, 4 * MIB, 1_000;
    metadata::arguments, argument_seeds, 4 * MIB, 500;
    metadata::metadata_commands, command_seeds, 32 * MIB, 1_000;
    metadata::metadata_snapshot, snapshot_seeds, 32 * MIB, 300;
    replication::peer_message, message_seeds, 32 * MIB, 5_000;
    replication::wal_records, record_seeds, 32 * MIB, 500;
    files::wal_file, wal_seeds, 2 * MIB, 3_000;
    files::segment_file, segment_seeds, 2 * MIB, 3_000;
    files::stream_files, stream_seeds, 2 * MIB, 3_000;
    files::identity_file, identity_seeds, 2 * MIB, 3_000;
    backup::backup_file, backup_seeds, 32 * MIB, 1_000;
    http::http_path, path_seeds, 4 * KIB, 5_000;
    http::json_table, json_seeds, 64 * KIB, 3_000;
}
