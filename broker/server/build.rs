//! Lists the console's files for `http/console.rs` to embed.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const ASSETS: &str = "console/assets";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={ASSETS}");
    let mut files = Vec::new();
    find(Path::new(ASSETS), &mut files)?;
    files.sort();
    let mut table = String::from("&[");
    for file in &files {
        let kind = match file.extension().and_then(|extension| extension.to_str()) {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => continue,
        };
        let path = file.strip_prefix(ASSETS)?;
        let bytes = format!(r#"include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {file:?}))"#);
        writeln!(table, "Asset {{ path: {path:?}, kind: {kind:?}, bytes: {bytes} }},")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("console_assets.rs"), table + "]")?)
}

fn find(directory: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        match entry?.path() {
            path if path.is_dir() => find(&path, files)?,
            path => files.push(path),
        }
    }
    Ok(())
}
