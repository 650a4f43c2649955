//! The documents of a JSON or YAML file.

use std::fs::File;
use std::path::Path;

use serde_json::Value;
use warren_api::local::{read_exact_text, without_comment_lines};

use super::refused;
use crate::failure::{Failure, Status};

const MAX_FILE_BYTES: usize = 64 << 20;
const MAX_YAML_NODES: usize = 10_000_000;

/// Also returns what messages call the file. A `List` gives its items.
pub fn read(file: &Path) -> Result<(String, Vec<Value>), Failure> {
    let (name, text) = match file.as_os_str() == "-" {
        true => ("standard input".to_owned(), read_exact_text(std::io::stdin(), MAX_FILE_BYTES)),
        false => {
            let name = file.display().to_string();
            let missing = |error| Failure::new(Status::NotFound, format!("cannot read {name}: {error}"));
            let opened = File::open(file).map_err(missing)?;
            (name, read_exact_text(opened, MAX_FILE_BYTES))
        }
    };
    let text = text.map_err(|error| refused(format!("cannot read {name}: {error}")))?;
    let parsed = parse(&text).map_err(|why| refused(format!("{name}: {why}")))?;
    let mut documents = Vec::new();
    for mut document in parsed.into_iter().filter(|it| !it.is_null()) {
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match document.get_mut("items").filter(|_| is_list).map(Value::take) {
            Some(Value::Array(items)) => documents.extend(items),
            _ => documents.push(document),
        }
    }
    if documents.is_empty() {
        return Err(refused(format!("{name} is empty")));
    }
    Ok((name, documents))
}

fn parse(text: &str) -> Result<Vec<Value>, String> {
    let json = without_comment_lines(text);
    if json.trim_start().starts_with('{') {
        let values = serde_json::Deserializer::from_str(&json).into_iter();
        return values.collect::<Result<_, _>>().map_err(|error| format!("not JSON: {error}"));
    }
    // As kubectl reads it, where 0440 is octal. A snippet could show a Secret.
    let options = serde_saphyr::options! {
        with_snippet: false,
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! {
            max_documents: MAX_YAML_NODES,
            max_nodes: MAX_YAML_NODES,
            max_events: 2 * MAX_YAML_NODES,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| format!("not YAML: {error}"))
}
