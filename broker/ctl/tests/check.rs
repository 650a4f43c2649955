//! `warrenctl restore --check`, which needs no broker.

use std::process::Command;

use serde_json::Value;

#[test]
fn a_backup_of_format_1_is_intact() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-1.backup");
    let mut command = Command::new(env!("CARGO_BIN_EXE_warrenctl"));
    let output =
        command.env_clear().args(["restore", "--check", file, "--formatter", "json"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&summary["messages"], &summary["definitions"]["queues"]), (&10.into(), &4.into()));
}
