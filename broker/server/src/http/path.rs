//! The names in a path. `broker/fuzz` compiles this file too, so it uses nothing else of the server.

use percent_encoding::percent_decode_str;

/// `None` if one is not UTF-8.
pub fn segments(path: &str) -> Option<Vec<String>> {
    let decode = |segment| Some(percent_decode_str(segment).decode_utf8().ok()?.into_owned());
    path.split_terminator('/').map(decode).collect()
}
