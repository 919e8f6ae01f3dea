//! File helpers. Writes are atomic, because other containers read them, perhaps as other users.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// The prefix of every file of ours that is not a tombstone.
pub const OWN_PREFIX: &str = ".wakegate.";
/// The most that is read: far more than a tombstone, token or CA bundle takes.
const MAX_BYTES: u64 = 1 << 20;

/// A file under a temporary name, which is removed unless it is persisted.
pub struct TempFile {
    pub file: File,
    path: RemovedOnDrop,
}

struct RemovedOnDrop(PathBuf);

impl TempFile {
    pub fn new(directory: &Path, mut content: impl Read, mode: u32) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        let path = directory.join(format!("{OWN_PREFIX}{:016x}.draft", fastrand::u64(..)));
        let mut temp_file = Self { file: File::create_new(&path)?, path: RemovedOnDrop(path) };
        // Overrides the umask. A file system that has no modes may refuse.
        temp_file.file.set_permissions(Permissions::from_mode(mode)).ok();
        io::copy(&mut content, &mut temp_file.file)?;
        Ok(temp_file)
    }

    /// Renames it to `path`, replacing any file there.
    pub fn persist(self, path: &Path) -> io::Result<File> {
        fs::rename(&self.path.0, path)?;
        Ok(self.file)
    }
}

impl Drop for RemovedOnDrop {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

/// Opens a file for reading. Not even a named pipe makes it wait.
pub fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

pub fn text_of(file: &File) -> io::Result<String> {
    let text = io::read_to_string(file.take(MAX_BYTES))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

/// The trimmed text of a file, or an error that names it.
pub fn read(path: &Path) -> io::Result<String> {
    open(path).and_then(|file| text_of(&file)).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
    })
}

pub fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// A path to this program. The first choice holds even after its file has been replaced.
pub fn own_program() -> io::Result<PathBuf> {
    let link = Path::new("/proc/self/exe");
    let by_name = || std::env::args_os().next().map(PathBuf::from);
    link.exists().then(|| link.into()).or_else(by_name).ok_or(io::ErrorKind::NotFound.into())
}
