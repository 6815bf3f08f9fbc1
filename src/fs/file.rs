//! Open files.

use std::fs::{self, FileTimes, Metadata, Permissions, TryLockError};
use std::io::{self, IoSlice, IoSliceMut, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::process::Stdio;
use std::time::SystemTime;

use crate::blocking;
use crate::io::macros::{owns_descriptor, setters};

/// An open file, as [`std::fs::File`] is.
pub struct File(fs::File);

/// Declares methods that run their namesakes in std inside `blocking`.
macro_rules! blocking_methods {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident(&self $(, $argument:ident: $type:ty)*) -> $result:ty;
    )*) => {$(
        $(#[$attribute])*
        $visibility fn $name(&self $(, $argument: $type)*) -> $result {
            blocking(|| self.0.$name($($argument),*))
        }
    )*};
    ($(fn $name:ident(&mut self $(, $argument:ident: $type:ty)*) -> $result:ty;)*) => {$(
        #[inline]
        fn $name(&mut self $(, $argument: $type)*) -> $result {
            let mut file = &self.0;
            blocking(move || file.$name($($argument),*))
        }
    )*};
}

impl File {
    /// Opens a file to read.
    pub fn open<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::options().read(true).open(path)
    }

    /// Opens a file to write, making it or emptying it.
    pub fn create<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::options().write(true).create(true).truncate(true).open(path)
    }

    /// Makes a file to read and write, and fails if there is one.
    pub fn create_new<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::options().read(true).write(true).create_new(true).open(path)
    }

    /// Blank options.
    #[must_use]
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// Opens another handle, which shares this one's position.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Whether the file is a terminal.
    pub fn is_terminal(&self) -> bool {
        self.0.is_terminal()
    }

    blocking_methods! {
        /// Waits until contents and metadata are on the disk.
        pub fn sync_all(&self) -> io::Result<()>;
        /// Waits until the contents are on the disk.
        pub fn sync_data(&self) -> io::Result<()>;
        /// Cuts the file short or pads it with zeros.
        pub fn set_len(&self, size: u64) -> io::Result<()>;
        /// Describes the file.
        pub fn metadata(&self) -> io::Result<Metadata>;
        /// Changes the file's permissions.
        pub fn set_permissions(&self, permissions: Permissions) -> io::Result<()>;
        /// Changes the file's timestamps.
        pub fn set_times(&self, times: FileTimes) -> io::Result<()>;
        /// Changes the file's time of modification.
        pub fn set_modified(&self, time: SystemTime) -> io::Result<()>;
        /// Waits for an exclusive advisory lock, which takes a thread meanwhile.
        pub fn lock(&self) -> io::Result<()>;
        /// Waits for a shared advisory lock, which takes a thread meanwhile.
        pub fn lock_shared(&self) -> io::Result<()>;
        /// Takes an exclusive advisory lock if it is free.
        pub fn try_lock(&self) -> Result<(), TryLockError>;
        /// Takes a shared advisory lock if it is free.
        pub fn try_lock_shared(&self) -> Result<(), TryLockError>;
        /// Releases the advisory lock.
        pub fn unlock(&self) -> io::Result<()>;
    }
}

impl FileExt for File {
    blocking_methods! {
        #[inline]
        fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
        #[inline]
        fn write_at(&self, buffer: &[u8], offset: u64) -> io::Result<usize>;
    }
}

macro_rules! stream_traits {
    ($($type:ty),*) => {$(
        impl Read for $type {
            blocking_methods! {
                fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize>;
                fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize>;
                fn read_to_end(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize>;
                fn read_to_string(&mut self, buffer: &mut String) -> io::Result<usize>;
            }
        }

        impl Write for $type {
            blocking_methods! {
                fn write(&mut self, buffer: &[u8]) -> io::Result<usize>;
                fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize>;
                fn flush(&mut self) -> io::Result<()>;
            }
        }

        impl Seek for $type {
            blocking_methods! {
                fn seek(&mut self, position: SeekFrom) -> io::Result<u64>;
            }
        }
    )*};
}

stream_traits!(File, &File);
owns_descriptor!(File, fs::File, |this| &this.0);

impl From<fs::File> for File {
    fn from(file: fs::File) -> Self {
        Self(file)
    }
}

impl From<File> for fs::File {
    fn from(file: File) -> Self {
        file.0
    }
}

impl From<File> for Stdio {
    fn from(file: File) -> Self {
        file.0.into()
    }
}

/// How to open a file, as [`std::fs::OpenOptions`] says.
#[derive(Clone, Debug)]
pub struct OpenOptions {
    inner: fs::OpenOptions,
}

impl OpenOptions {
    /// Options that are all off.
    #[must_use]
    pub fn new() -> Self {
        Self { inner: fs::OpenOptions::new() }
    }

    setters! {
        /// Allows reading.
        fn read(read: bool);
        /// Allows writing.
        fn write(write: bool);
        /// Makes every write go to the end.
        fn append(append: bool);
        /// Empties the file.
        fn truncate(truncate: bool);
        /// Makes the file if there is none.
        fn create(create: bool);
        /// Makes the file, and fails if there is one.
        fn create_new(create_new: bool);
    }

    /// Opens `path` with these options.
    pub fn open<P: AsRef<Path>>(&self, path: P) -> io::Result<File> {
        let path = path.as_ref();
        blocking(|| self.inner.open(path)).map(File)
    }
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl OpenOptionsExt for OpenOptions {
    fn mode(&mut self, mode: u32) -> &mut Self {
        self.inner.mode(mode);
        self
    }

    fn custom_flags(&mut self, flags: i32) -> &mut Self {
        self.inner.custom_flags(flags);
        self
    }
}
