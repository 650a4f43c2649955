//! What Linux knows about a process.

use std::fmt::Display;

use anyhow::{Context, Result};

/// Linux's `USER_HZ`.
const TICKS_PER_SECOND: f64 = 100.0;

/// The user and system time that a process has had so far. `process` is an id or `self`.
pub fn cpu_seconds(process: impl Display) -> Result<f64> {
    Ok(read(process, "stat", ticks)? as f64 / TICKS_PER_SECOND)
}

pub fn resident_bytes(pid: u32) -> Result<u64> {
    Ok(read(pid, "status", |status| number_after("VmRSS:", status))? << 10)
}

/// The most that has ever been resident.
pub fn peak_resident_bytes(pid: u32) -> Result<u64> {
    Ok(read(pid, "status", |status| number_after("VmHWM:", status))? << 10)
}

/// Resident memory that no file backs.
pub fn anonymous_bytes(pid: u32) -> Result<u64> {
    Ok(read(pid, "status", |status| number_after("RssAnon:", status))? << 10)
}

/// What it has read from files so far, whether from the disk or the page cache.
pub fn bytes_read(pid: u32) -> Result<u64> {
    read(pid, "io", |io| number_after("rchar:", io))
}

fn read(process: impl Display, file: &str, parse: impl Fn(&str) -> Option<u64>) -> Result<u64> {
    let path = format!("/proc/{process}/{file}");
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    parse(&text).with_context(|| format!("cannot understand {path}"))
}

fn number_after(label: &str, text: &str) -> Option<u64> {
    text.split_whitespace().skip_while(|word| *word != label).nth(1)?.parse().ok()
}

fn ticks(stat: &str) -> Option<u64> {
    // The second field is a name in parentheses, and may hold anything. The times are fields 14 and 15.
    let mut times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(str::parse::<u64>);
    Some(times.next()?.ok()? + times.next()?.ok()?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn user_and_system_time_are_added() {
        assert_eq!(super::ticks("7 (a) b) S 1 7 7 0 -1 4194304 9 9 9 9 120 34 5000 6000 20"), Some(154));
        assert_eq!(super::ticks("7 (a) S 1"), None);
    }
}
