//! Opens files for a definition, within the folders that its creator was allowed.
//!
//! A path is resolved and checked each time that it is opened. The resolved path is then walked without following any
//! link, so a link that is made between the check and the opening leads nowhere.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::SavedPath;
use super::policy::refusal;

/// Before the umask.
const FILE_MODE: Mode = Mode::from_raw_mode(0o666);
const FOLDER_MODE: Mode = Mode::from_raw_mode(0o777);
const FOLDER_FLAGS: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Where files may be read and written. By default that is anywhere.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileAccess(Option<AllowedFolders>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct AllowedFolders {
    readable: Vec<SavedPath>,
    writable: Vec<SavedPath>,
}

#[derive(Clone, Copy)]
enum Purpose {
    Reading,
    Writing,
}

/// An open folder. Names in it are never followed as links.
pub struct Directory(OwnedFd);

/// Follows the links in a path, whose last parts need not exist.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(if path.as_os_str().is_empty() { Path::new(".") } else { path })?;
    for ancestor in path.ancestors() {
        let missing = path.strip_prefix(ancestor).map_err(io::Error::other)?;
        match ancestor.canonicalize() {
            Ok(found) => return Ok(missing.iter().fold(found, |found, name| found.join(name))),
            Err(error) if error.kind() == ErrorKind::NotFound && ancestor.file_name().is_some() => {}
            Err(error) => return Err(error),
        }
    }
    Err(ErrorKind::NotFound.into())
}

impl FileAccess {
    /// The folders must be absolute, with no link in them.
    pub fn within(readable: &[PathBuf], writable: &[PathBuf]) -> Self {
        let saved = |folders: &[PathBuf]| folders.iter().map(|folder| SavedPath::new(folder, Path::new(""))).collect();
        Self(Some(AllowedFolders { readable: saved(readable), writable: saved(writable) }))
    }

    /// The form to save, in which the folders that are inside `base` can be moved with it.
    pub fn relative_to(&self, base: &Path) -> Self {
        self.map_folders(|folder| SavedPath::new(&folder.resolve(Path::new("")), base))
    }

    /// Where saved folders are now, on this machine. One may itself be reached by a link, as when a flag names it.
    pub fn under(&self, base: &Path) -> Self {
        self.map_folders(|folder| {
            let folder = folder.resolve(base);
            SavedPath::new(&resolve(&folder).unwrap_or(folder), Path::new(""))
        })
    }

    fn map_folders(&self, map: impl Fn(&SavedPath) -> SavedPath) -> Self {
        let map_all = |folders: &[SavedPath]| folders.iter().map(&map).collect();
        Self(
            self.0
                .as_ref()
                .map(|own| AllowedFolders { readable: map_all(&own.readable), writable: map_all(&own.writable) }),
        )
    }

    /// The error holds plait's own, which says what was refused.
    fn check(&self, resolved: &Path, written: &Path, purpose: Purpose) -> io::Result<()> {
        let Some(allowed) = &self.0 else { return Ok(()) };
        let (folders, verb, flag) = match purpose {
            Purpose::Reading => (&allowed.readable, "read", "--allow-read"),
            Purpose::Writing => (&allowed.writable, "write", "--allow-write"),
        };
        if folders.iter().any(|folder| resolved.starts_with(folder.resolve(Path::new("")))) {
            return Ok(());
        }
        let error = refusal(format!("{verb} {}", written.display()), flag)
            .also_help("a stream, view or sink keeps the folders that were allowed when it was created");
        Err(io::Error::new(ErrorKind::PermissionDenied, error))
    }

    /// For what only looks at names.
    pub fn check_reading(&self, path: &Path) -> io::Result<()> {
        if self.0.is_none() { Ok(()) } else { self.check(&resolve(path)?, path, Purpose::Reading) }
    }

    fn locate(&self, path: &Path, purpose: Purpose) -> io::Result<(Directory, OsString)> {
        let resolved = resolve(path)?;
        let folder = resolved.parent().unwrap_or(&resolved);
        self.check(folder, path, purpose)?;
        let name = resolved.file_name().ok_or(ErrorKind::IsADirectory)?;
        Ok((Directory::open(folder)?, name.to_owned()))
    }

    fn open_with(&self, path: &Path, purpose: Purpose, flags: OFlags) -> io::Result<File> {
        if self.0.is_none() {
            return Ok(rustix::fs::open(path, flags | OFlags::CLOEXEC, FILE_MODE)?.into());
        }
        let (folder, name) = self.locate(path, purpose)?;
        folder.open_file(&name, flags)
    }

    /// Opens a file to be read. It does not wait, should a pipe have taken the file's place.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, Purpose::Reading, OFlags::RDONLY | OFlags::NONBLOCK)
    }

    pub fn open_pipe(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, Purpose::Reading, OFlags::RDONLY)
    }

    /// Opens a file to be added to, and creates it if need be.
    pub fn append(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, Purpose::Writing, OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE)
    }

    /// The folder that a file is to be written in, and its name there, once links are followed.
    pub fn locate_output(&self, path: &Path) -> io::Result<(Directory, OsString)> {
        self.locate(path, Purpose::Writing)
    }

    /// Creates a folder and those above it, so that they survive a loss of power.
    pub fn create_folder(&self, path: &Path) -> io::Result<()> {
        let resolved = resolve(path)?;
        self.check(&resolved, path, Purpose::Writing)?;
        let mut folder = Directory::root()?;
        for name in resolved.iter().skip(1) {
            if folder.child(name).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                match rustix::fs::mkdirat(&folder.0, name, FOLDER_MODE) {
                    Ok(()) | Err(Errno::EXIST) => folder.sync()?,
                    Err(error) => return Err(error.into()),
                }
            }
            folder = folder.child(name)?;
        }
        Ok(())
    }
}

impl Directory {
    fn root() -> io::Result<Self> {
        Ok(Self(rustix::fs::open("/", FOLDER_FLAGS, Mode::empty())?))
    }

    fn open(resolved: &Path) -> io::Result<Self> {
        resolved.iter().skip(1).try_fold(Self::root()?, |folder, name| folder.child(name))
    }

    fn child(&self, name: &OsStr) -> io::Result<Self> {
        Ok(Self(rustix::fs::openat(&self.0, name, FOLDER_FLAGS | OFlags::NOFOLLOW, Mode::empty())?))
    }

    fn open_file(&self, name: &OsStr, flags: OFlags) -> io::Result<File> {
        Ok(rustix::fs::openat(&self.0, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, FILE_MODE)?.into())
    }

    pub fn create_new(&self, name: &OsStr) -> io::Result<File> {
        self.open_file(name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)
    }

    pub fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.0, from, &self.0, to)?)
    }

    pub fn remove(&self, name: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    /// Makes its names last. A folder that may not be listed cannot be synced, nor can one on some file systems.
    pub fn sync(&self) -> io::Result<()> {
        match self.open_file(".".as_ref(), OFlags::RDONLY).and_then(|folder| folder.sync_all()) {
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput) => Ok(()),
            outcome => outcome,
        }
    }
}
