//! Listing and making directories.

use std::ffi::OsString;
use std::fs::{self, FileType, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, DirEntryExt};
use std::path::{Path, PathBuf};

use crate::blocking;
use crate::io::macros::{delegate, setters};

/// Lists a directory, in no particular order. See [`std::fs::read_dir`].
pub fn read_dir<P: AsRef<Path>>(path: P) -> io::Result<ReadDir> {
    let path = path.as_ref();
    blocking(|| fs::read_dir(path)).map(ReadDir)
}

/// The iterator that [`read_dir`] returns.
#[derive(Debug)]
pub struct ReadDir(fs::ReadDir);

impl Iterator for ReadDir {
    type Item = io::Result<DirEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(blocking(|| self.0.next())?.map(DirEntry))
    }
}

/// One name in a directory, as [`std::fs::DirEntry`] is.
#[derive(Debug)]
pub struct DirEntry(fs::DirEntry);

impl DirEntry {
    delegate! {
        via [];
        /// The directory's path joined with this name.
        #[must_use]
        fn path(&self) -> PathBuf;
        /// The name alone.
        #[must_use]
        fn file_name(&self) -> OsString;
    }

    /// Describes the entry, without following a link.
    pub fn metadata(&self) -> io::Result<Metadata> {
        blocking(|| self.0.metadata())
    }

    /// The entry's kind, without following a link.
    pub fn file_type(&self) -> io::Result<FileType> {
        blocking(|| self.0.file_type())
    }
}

impl DirEntryExt for DirEntry {
    fn ino(&self) -> u64 {
        self.0.ino()
    }
}

/// How to make a directory, as [`std::fs::DirBuilder`] says.
#[derive(Debug)]
pub struct DirBuilder {
    inner: fs::DirBuilder,
}

impl DirBuilder {
    /// Options for one directory with the default mode.
    #[must_use]
    pub fn new() -> Self {
        Self { inner: fs::DirBuilder::new() }
    }

    setters! {
        /// Makes missing parents too, and accepts a directory that exists.
        fn recursive(recursive: bool);
    }

    /// Makes the directory.
    pub fn create<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        let path = path.as_ref();
        blocking(|| self.inner.create(path))
    }
}

impl Default for DirBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl DirBuilderExt for DirBuilder {
    fn mode(&mut self, mode: u32) -> &mut Self {
        self.inner.mode(mode);
        self
    }
}
