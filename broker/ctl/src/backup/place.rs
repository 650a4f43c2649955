//! Where a backup goes to and comes from: a file, or a pipe.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::is_pipe;
use crate::connection::own_data_dir;
use crate::failure::{Failure, Status};

pub fn unwritable(error: io::Error) -> Failure {
    Failure::new(Status::Output, format!("cannot write the backup: {error}"))
}

/// A file is written under another name, with mode 0600, and is removed unless it is committed.
pub enum Destination {
    Pipe(File),
    File { partial: NamedTempFile, path: PathBuf, replace: bool },
}

impl Destination {
    pub fn open(path: &Path, replace: bool) -> Result<Self, Failure> {
        if is_pipe(path) {
            if io::stdout().is_terminal() {
                let advice = "a backup is binary: redirect the output, and give kubectl exec no -t";
                return Err(Failure::new(Status::Usage, advice));
            }
            return Ok(Self::Pipe(io::stdout().as_fd().try_clone_to_owned().map_err(unwritable)?.into()));
        }
        match path.symlink_metadata() {
            Ok(found) if !found.is_file() => {
                let message = format!("{} is not a plain file: give - to write to a pipe", path.display());
                return Err(Failure::new(Status::Usage, message));
            }
            Ok(_) if !replace => return Err(exists(path)),
            _ => {}
        }
        let partial =
            tempfile::Builder::new().prefix(".warren-backup-").suffix(".partial").tempfile_in(parent(path));
        Ok(Self::File { partial: partial.map_err(unwritable)?, path: path.to_owned(), replace })
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Pipe(file) => file,
            Self::File { partial, .. } => partial.as_file(),
        }
    }

    pub fn commit(self) -> Result<(), Failure> {
        if self.file().metadata().is_ok_and(|it| it.is_file()) {
            self.file().sync_all().map_err(unwritable)?;
        }
        let Self::File { partial, path, replace } = self else { return Ok(()) };
        match if replace { partial.persist(&path) } else { partial.persist_noclobber(&path) } {
            Ok(_) => File::open(parent(&path)).and_then(|it| it.sync_all()).map_err(unwritable),
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Err(exists(&path)),
            Err(failed) => Err(unwritable(failed.error)),
        }
    }
}

fn exists(path: &Path) -> Failure {
    Failure::new(Status::Refused, format!("{} exists: give --force to replace it", path.display()))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn open_source(path: &Path) -> Result<File, Failure> {
    if is_pipe(path) && io::stdin().is_terminal() {
        return Err(Failure::new(
            Status::Usage,
            "redirect a backup to the input, and give kubectl exec -i, not -t",
        ));
    }
    let opened = if is_pipe(path) {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    };
    opened.map_err(|error| Failure::new(Status::NotFound, format!("cannot read {}: {error}", path.display())))
}

/// A restore reads its backup more than once, so one from a pipe is copied to a file that has no name.
pub fn rereadable(mut source: File, directory: Option<&Path>) -> Result<File, Failure> {
    if source.metadata().is_ok_and(|it| it.is_file()) {
        return Ok(source);
    }
    // In a node's pod, nothing but the data volume can be written.
    let of_node = own_data_dir().filter(|it| it.is_dir());
    let directory = directory.map(Path::to_owned).or(of_node).unwrap_or_else(std::env::temp_dir);
    let copy =
        tempfile::tempfile_in(&directory).and_then(|mut it| io::copy(&mut source, &mut it).map(|_| it));
    copy.map_err(|error| {
        let message = format!("cannot copy the backup to {} (see --spool-dir): {error}", directory.display());
        Failure::new(Status::Output, message)
    })
}
