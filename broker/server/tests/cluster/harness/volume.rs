//! A small filesystem, in a mount namespace that ends with it. It needs no privileges.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub struct Volume {
    /// Keeps the namespace until its input closes.
    holder: Child,
    mount_point: TempDir,
}

impl Volume {
    pub fn new(bytes: u64) -> Self {
        let mount_point = TempDir::new().unwrap();
        let mut holder = Command::new("unshare")
            .args(["--user", "--map-root-user", "--mount", "sh", "-c"])
            .args([
                r#"mount -t tmpfs -o "size=$0" tmpfs "$1" && echo mounted && read -r _"#,
                &bytes.to_string(),
            ])
            .arg(mount_point.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("this test needs unshare, from util-linux");
        let mut line = String::new();
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "mounted\n", "this test needs user namespaces");
        Self { holder, mount_point }
    }

    /// Makes `link` lead into the filesystem, for a process that is started through [`Self::command`].
    pub fn link(&self, link: PathBuf) {
        fs::create_dir(self.path().join("data")).unwrap();
        std::os::unix::fs::symlink(self.mount_point.path().join("data"), link).unwrap();
    }

    /// The program replaces `nsenter`, and so has the child's id.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--user", "--mount", "--preserve-credentials", "--target"]);
        command.arg(self.holder.id().to_string()).arg(program);
        command
    }

    /// As this process sees it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.mount_point.path().display()).into()
    }

    /// Lets a foreign file take every last byte.
    pub fn fill(&self) {
        let mut file = File::options().create(true).append(true).open(self.path().join("foreign")).unwrap();
        let piece = vec![1; 1 << 20];
        let error = std::iter::repeat_with(|| file.write_all(&piece)).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    pub fn clear(&self) {
        fs::remove_file(self.path().join("foreign")).unwrap();
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        drop(self.holder.stdin.take());
        let _ = self.holder.wait();
    }
}
