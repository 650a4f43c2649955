//! What a node and `warrenctl` share when they run in one container: the data directory, and a file in it.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Readable by the node's own user alone.
pub const CONTACT_FILE: &str = "warrenctl.json";

/// Below `WARREN_VOLUME_ROOT`, in order of preference: where a volume may be, and where the data then goes.
/// In RabbitMQ's volume Warren keeps to a directory of its own.
const VOLUMES: [(&str, &str); 3] =
    [("warren", "warren"), ("rabbitmq/mnesia", "rabbitmq/mnesia/warren"), ("rabbitmq", "rabbitmq/warren")];

/// Written at each start. Not `Debug`, so that it cannot reach a log.
#[derive(Serialize, Deserialize)]
pub struct Contact {
    /// The management API, from the node's own machine.
    pub url: String,
    /// Stands in for the cluster secret of a node that has none, until that node stops.
    pub secret: Option<String>,
}

impl Contact {
    pub fn read(data_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(data_dir.join(CONTACT_FILE)).ok()?).ok()
    }
}

pub fn holds_node(data_dir: &Path) -> bool {
    let mut names = fs::read_dir(data_dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.any(|name| name == "identity" || name.as_encoded_bytes().starts_with(b"wal-"))
}

/// The directory that has a node's data already, or else the one on a mounted volume.
pub fn data_dir_under(root: &Path) -> Result<PathBuf, String> {
    // A volume may have been filled while it was mounted at another of these places.
    let places = VOLUMES.iter().flat_map(|(volume, _)| {
        let volume = root.join(volume);
        [volume.join("warren"), volume.join("mnesia/warren"), volume]
    });
    let used: BTreeSet<PathBuf> = places.filter(|it| holds_node(it)).collect();
    match &Vec::from_iter(used.into_iter().rev())[..] {
        [] => {}
        [only] => return Ok(only.clone()),
        [first, second, ..] => {
            let (first, second) = (first.display(), second.display());
            return Err(format!("both {first} and {second} hold a node: choose one with WARREN_DATA_DIR"));
        }
    }
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let is_mounted = |path: PathBuf| mounts.lines().any(|line| line.split(' ').nth(4) == path.to_str());
    let mounted =
        VOLUMES.iter().find(|(volume, data)| is_mounted(root.join(volume)) || is_mounted(root.join(data)));
    Ok(root.join(mounted.unwrap_or(&VOLUMES[0]).1))
}

/// UTF-8, or what a byte order mark says. Bytes that are neither become U+FFFD, and then the flag is true.
pub fn read_text(source: impl Read, max_bytes: usize) -> io::Result<(String, bool)> {
    let mut bytes = Vec::new();
    if source.take(max_bytes as u64 + 1).read_to_end(&mut bytes)? > max_bytes {
        return Err(io::Error::other(format!("it has more than {max_bytes} bytes")));
    }
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    Ok((text.into_owned(), is_damaged))
}

/// The same, where every byte matters.
pub fn read_exact_text(source: impl Read, max_bytes: usize) -> io::Result<String> {
    match read_text(source, max_bytes)? {
        (text, false) if !text.contains('\0') => Ok(text),
        _ => Err(io::Error::other("it is neither UTF-8, nor UTF-16 with a byte order mark")),
    }
}

/// For JSON that was edited by hand. No string of JSON spans lines, and the lines keep their numbers.
pub fn without_comment_lines(text: &str) -> String {
    let is_comment = |line: &str| ["//", "#"].iter().any(|start| line.trim_start().starts_with(start));
    text.split_inclusive('\n').map(|line| if is_comment(line) { "\n" } else { line }).collect()
}
