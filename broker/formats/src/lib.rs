//! What keeps the formats of `docs/formats.md` frozen: golden samples of every type that is stored or
//! sent, and a data directory with every kind of record.
//!
//! No list of types is kept by hand. They are found by following serde down from a few roots.

mod census;
pub mod fixture;
mod golden;
mod samples;

pub use census::Census;
pub use golden::Golden;
pub use samples::samples;

/// Whether tests may add what is new. They never change or remove anything.
pub fn may_add() -> bool {
    std::env::var_os("WARREN_UPDATE_SURFACE").is_some_and(|value| value == "1")
}
