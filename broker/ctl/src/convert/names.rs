//! Kubernetes names for a broker's objects, whose own names can be anything.

use std::collections::HashMap;

/// With a digest and `-user-credentials`, a name still fits in a label.
const MAX_STEM: usize = 37;

pub fn cluster(name: &str) -> Result<String, String> {
    let is_valid =
        name.len() <= 45 && name.starts_with(|it: char| it.is_ascii_lowercase()) && slug(name) == name;
    is_valid.then(|| name.to_owned()).ok_or_else(|| {
        "expected at most 45 lower-case letters, digits and single hyphens, and a letter first".to_owned()
    })
}

fn slug(text: &str) -> String {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

/// For each kind and name, the object that has it.
#[derive(Default)]
pub struct Taken(HashMap<(&'static str, String), String>);

/// It depends on the object alone, so that a later export gives the same one. `shown` becomes part of it, and
/// `hidden` tells apart objects for which that is the same.
pub fn of(cluster: &str, shown: &[&str], hidden: &str) -> String {
    let whole = format!("{cluster}-{}", shown.join("-"));
    let mut stem = slug(&whole);
    if shown.len() == 1 && hidden.is_empty() && stem == whole && stem.len() <= MAX_STEM {
        return stem;
    }
    stem.truncate(MAX_STEM);
    let digest = crc32fast::hash(format!("{cluster}\0{}\0{hidden}", shown.join("\0")).as_bytes());
    format!("{}-{digest:08x}", stem.trim_end_matches('-'))
}

impl Taken {
    /// False if this very object has it already.
    pub fn claim(&mut self, kind: &'static str, name: &str, object: String) -> Result<bool, String> {
        match self.0.insert((kind, name.to_owned()), object.clone()) {
            Some(other) if other != object => {
                Err(format!("it differs from an earlier {kind} named '{name}'"))
            }
            earlier => Ok(earlier.is_none()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn names_are_valid_and_differ() {
        let long = "x".repeat(255);
        let objects: [&[&str]; 8] =
            [&["a-b"], &["a.b"], &["A-b"], &["a", "b"], &["ö"], &["/"], &[&long], &[&long[1..]]];
        let names: BTreeSet<String> = objects.iter().map(|shown| of("mq", shown, "")).collect();
        assert_eq!(names.len(), objects.len());
        assert!(names.contains("mq-a-b"));
        assert!(names.iter().all(|name| slug(name) == *name && name.len() <= 46), "{names:?}");
    }
}
