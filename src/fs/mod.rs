//! Files and directories, shaped like [`std::fs`].
//!
//! epoll cannot wait for a disk, so each call runs in place inside [`blocking`]:
//! a cached read costs what it does in std, and a slow one gives its processor to other tasks.
//! Calls that have started cannot be cancelled.
//!
//! ```
//! use greenlane::fs;
//!
//! let directory = tempfile::tempdir()?;
//! let path = directory.path().join("greeting");
//! greenlane::run(|| fs::write(&path, "hello"))?;
//! assert_eq!(fs::read_to_string(&path)?, "hello");
//! # Ok::<(), std::io::Error>(())
//! ```

mod directory;
mod file;

#[doc(no_inline)]
pub use std::fs::{FileTimes, FileType, Metadata, Permissions, TryLockError};
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use directory::{DirBuilder, DirEntry, ReadDir, read_dir};
pub use file::{File, OpenOptions};

use crate::blocking;

/// Declares functions of paths that run their namesakes in std inside `blocking`.
macro_rules! path_functions {
    ($($(#[$attribute:meta])* fn $name:ident($($path:ident: $type:ident),+) -> $result:ty;)*) => {$(
        $(#[$attribute])*
        #[doc = concat!("\n\nSee [`std::fs::", stringify!($name), "`].")]
        pub fn $name<$($type: AsRef<Path>),+>($($path: $type),+) -> io::Result<$result> {
            $(let $path = $path.as_ref();)+
            blocking(|| fs::$name($($path),+))
        }
    )*};
}

path_functions! {
    /// The absolute form of a path, with every link followed.
    fn canonicalize(path: P) -> PathBuf;
    /// Copies a file's contents and permissions, and returns its length.
    fn copy(from: P, to: Q) -> u64;
    /// Makes an empty directory.
    fn create_dir(path: P) -> ();
    /// Makes a directory and any missing parents.
    fn create_dir_all(path: P) -> ();
    /// Whether a path leads to anything.
    fn exists(path: P) -> bool;
    /// Gives a file a second name.
    fn hard_link(original: P, link: Q) -> ();
    /// Describes what a path leads to.
    fn metadata(path: P) -> Metadata;
    /// Reads a whole file.
    fn read(path: P) -> Vec<u8>;
    /// Where a symbolic link points.
    fn read_link(path: P) -> PathBuf;
    /// Reads a whole file of UTF-8.
    fn read_to_string(path: P) -> String;
    /// Removes an empty directory.
    fn remove_dir(path: P) -> ();
    /// Removes a directory and all that is in it.
    fn remove_dir_all(path: P) -> ();
    /// Removes a file's name.
    fn remove_file(path: P) -> ();
    /// Moves a file or directory, replacing what was there.
    fn rename(from: P, to: Q) -> ();
    /// Describes a path without following a final link.
    fn symlink_metadata(path: P) -> Metadata;
}

/// Changes the permissions of what a path leads to. See [`std::fs::set_permissions`].
pub fn set_permissions<P: AsRef<Path>>(path: P, permissions: Permissions) -> io::Result<()> {
    let path = path.as_ref();
    blocking(|| fs::set_permissions(path, permissions))
}

/// Makes a symbolic link. See [`std::os::unix::fs::symlink`].
pub fn symlink<P: AsRef<Path>, Q: AsRef<Path>>(original: P, link: Q) -> io::Result<()> {
    let (original, link) = (original.as_ref(), link.as_ref());
    blocking(|| std::os::unix::fs::symlink(original, link))
}

/// Makes `contents` the whole of a file. See [`std::fs::write`].
pub fn write<P: AsRef<Path>, C: AsRef<[u8]>>(path: P, contents: C) -> io::Result<()> {
    let (path, contents) = (path.as_ref(), contents.as_ref());
    blocking(|| fs::write(path, contents))
}
