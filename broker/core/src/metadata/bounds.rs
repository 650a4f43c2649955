//! The built-in limit on everything that the metadata holds.

use warren_protocol::amqp091::{MAX_NESTING, Table, Value};

use super::MetadataError;

/// Also bounds routing keys, tags and the keys of tables: all are short strings in AMQP.
pub const MAX_NAME_BYTES: usize = 255;
pub const MAX_OWNER_BYTES: usize = 512;
pub const MAX_PATTERN_BYTES: usize = 4096;
pub const MAX_DESCRIPTION_BYTES: usize = 4096;
/// Arguments or a policy's definition, as an encoded field table.
pub const MAX_TABLE_BYTES: usize = 64 * 1024;
pub const MAX_TAGS: usize = 64;
pub const MAX_PARAMETER_BYTES: usize = 16 * 1024;

pub const MAX_GLOBAL_PARAMETERS: usize = 128;
pub const MAX_VHOSTS: usize = 10_000;
pub const MAX_USERS: usize = 100_000;
pub const MAX_QUEUES: usize = 1_000_000;
pub const MAX_EXCHANGES_PER_VHOST: usize = 100_000;
pub const MAX_BINDINGS_PER_VHOST: usize = 1_000_000;
/// The sets of arguments that an edited queue still accepts, besides its present one.
pub const MAX_EARLIER_EDITIONS: usize = 8;
/// How many changes a reader of the change feed can be behind, and still learn whose they were.
pub const MAX_RECENT_CHANGES: usize = 4096;
/// Of one super stream.
pub const MAX_PARTITIONS: usize = 1_000;
/// Of each kind.
pub const MAX_POLICIES_PER_VHOST: usize = 1_000;
/// Shovels and federation links that run. There may be as many of their parameters.
pub const MAX_LINKS: usize = 4096;
pub const MAX_LINKS_PER_VHOST: usize = 1024;
pub const MAX_LINK_HOSTS: usize = 64;
/// For one user in one vhost.
pub const MAX_TOPIC_PERMISSIONS: usize = 1_000;

pub(crate) fn check_length(what: &str, bytes: usize, max: usize) -> Result<(), MetadataError> {
    if bytes > max {
        return Err(MetadataError::invalid(format!("{what} may have at most {max} bytes, not {bytes}")));
    }
    Ok(())
}

pub(super) fn check_name(what: &str, name: &str) -> Result<(), MetadataError> {
    if name.is_empty() {
        return Err(MetadataError::invalid(format!("{what} must not be empty")));
    }
    check_length(what, name.len(), MAX_NAME_BYTES)
}

/// Whether one more fits beside `count`.
pub(super) fn check_room(what: &str, count: usize, max: usize) -> Result<(), MetadataError> {
    if count >= max {
        return Err(MetadataError::invalid(format!("the limit of {max} {what} is reached")));
    }
    Ok(())
}

pub(super) fn check_tags(tags: &[String]) -> Result<(), MetadataError> {
    if tags.len() > MAX_TAGS {
        return Err(MetadataError::invalid(format!(
            "at most {MAX_TAGS} tags are allowed, not {}",
            tags.len()
        )));
    }
    tags.iter().try_for_each(|tag| check_name("a tag", tag))
}

/// Gives the table's encoded fields, if AMQP can carry it and it is within the limit.
pub fn check_table(what: &str, table: &Table) -> Result<Vec<u8>, MetadataError> {
    check_fields(what, table, 1)?;
    let mut encoded = Vec::new();
    table.encode_fields(&mut encoded);
    check_length(what, encoded.len(), MAX_TABLE_BYTES)?;
    Ok(encoded)
}

fn check_fields(what: &str, table: &Table, depth: usize) -> Result<(), MetadataError> {
    table.iter().try_for_each(|(key, value)| {
        check_length("a key", key.len(), MAX_NAME_BYTES)?;
        check_value(what, value, depth)
    })
}

fn check_value(what: &str, value: &Value, depth: usize) -> Result<(), MetadataError> {
    match value {
        Value::Table(_) | Value::Array(_) if depth >= MAX_NESTING => {
            Err(MetadataError::invalid(format!("{what} may nest at most {MAX_NESTING} deep")))
        }
        Value::Table(table) => check_fields(what, table, depth + 1),
        Value::Array(values) => values.iter().try_for_each(|value| check_value(what, value, depth + 1)),
        _ => Ok(()),
    }
}
