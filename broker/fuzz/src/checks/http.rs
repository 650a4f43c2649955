//! The management API's paths, the ids in them, and its JSON.

// These two files need nothing of the server, whose dependencies would triple the time of a fuzzing build.
#[path = "../../../server/src/http/path.rs"]
mod path;
#[path = "../../../server/src/json_tables.rs"]
mod tables;

use std::fmt::Debug;
use std::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use warren_core::ids::{ClusterId, NodeId};
use warren_core::metadata::Cursor;
use warren_core::policy::parse_age;
use warren_protocol::amqp091::Table;

use crate::samples;

fn path_of(names: &[impl AsRef<str>]) -> String {
    names.iter().map(|name| format!("{}/", utf8_percent_encode(name.as_ref(), NON_ALPHANUMERIC))).collect()
}

pub fn path_seeds() -> Vec<Vec<u8>> {
    let cursor = samples::METADATA.changes().head().to_string();
    let ids = [samples::node(1).id.to_string(), ClusterId(1).to_string(), cursor, "7D".to_owned()];
    vec![path_of(&["queues", "/", "büro %1", ""]).into(), path_of(&ids).into()]
}

pub fn http_path(input: &[u8]) {
    fn comes_back<T: FromStr<Err: Debug> + ToString + PartialEq>(text: &str) {
        assert!(text.parse::<T>().ok().is_none_or(|id| id.to_string().parse::<T>().unwrap() == id));
    }
    let Some(names) = str::from_utf8(input).ok().and_then(path::segments) else { return };
    assert_eq!(path::segments(&path_of(&names)).as_ref(), Some(&names));
    for name in &names {
        comes_back::<NodeId>(name);
        comes_back::<ClusterId>(name);
        comes_back::<Cursor>(name);
        parse_age(name);
    }
}

pub fn json_seeds() -> Vec<Vec<u8>> {
    let tables = [samples::every_type(), samples::deepest()];
    tables
        .iter()
        .flat_map(|table| [tables::from_table(table).to_string().into(), table.to_fields()])
        .collect()
}

/// The input is tried as JSON to be stored, and as a table to be shown.
pub fn json_table(input: &[u8]) {
    if let Ok(serde_json::Value::Object(fields)) = serde_json::from_slice(input)
        && let Some(table) = tables::to_table(fields.clone())
    {
        assert_eq!(tables::from_table(&table), serde_json::Value::Object(fields));
    }
    if let Ok(table) = Table::decode_fields(input) {
        serde_json::from_str::<serde_json::Value>(&tables::from_table(&table).to_string()).unwrap();
    }
}
