//! The repetition in giving each wrapper the surface of its twin in std.

/// Implements `Read` or `Write` by handing every call to another value.
macro_rules! forward {
    (impl$([$($generics:tt)*])? Read for $type:ty, |$this:ident| $target:expr) => {
        impl$(<$($generics)*>)? std::io::Read for $type {
            #[inline]
            fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
                let $this = self;
                std::io::Read::read(&mut $target, buffer)
            }

            #[inline]
            fn read_vectored(
                &mut self,
                buffers: &mut [std::io::IoSliceMut<'_>],
            ) -> std::io::Result<usize> {
                let $this = self;
                std::io::Read::read_vectored(&mut $target, buffers)
            }
        }
    };
    (impl$([$($generics:tt)*])? Write for $type:ty, |$this:ident| $target:expr) => {
        impl$(<$($generics)*>)? std::io::Write for $type {
            #[inline]
            fn write(&mut self, buffer: &[u8]) -> std::io::Result<usize> {
                let $this = self;
                std::io::Write::write(&mut $target, buffer)
            }

            #[inline]
            fn write_vectored(&mut self, buffers: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                let $this = self;
                std::io::Write::write_vectored(&mut $target, buffers)
            }

            #[inline]
            fn flush(&mut self) -> std::io::Result<()> {
                let $this = self;
                std::io::Write::flush(&mut $target)
            }
        }
    };
}

/// Declares methods that call their namesakes on `self.0`, or on what one of its methods returns.
macro_rules! delegate {
    (@call $this:ident, [$($via:ident)?], $name:ident($($argument:ident),*)) => {
        $this.0$(.$via())?.$name($($argument),*)
    };
    (via $via:tt; $(
        $(#[$attribute:meta])*
        fn $name:ident(&self $(, $argument:ident: $type:ty)*) -> $result:ty;
    )*) => {$(
        $(#[$attribute])*
        pub fn $name(&self $(, $argument: $type)*) -> $result {
            $crate::io::macros::delegate!(@call self, $via, $name($($argument),*))
        }
    )*};
}

/// Declares builder methods that call their namesakes on the field `inner`.
macro_rules! setters {
    ($($(#[$attribute:meta])* fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        $(#[$attribute])*
        pub fn $name(&mut self, $($argument: $type),*) -> &mut Self {
            self.inner.$name($($argument),*);
            self
        }
    )*};
}

/// Implements `AsFd` and `AsRawFd`.
macro_rules! lends_descriptor {
    ($type:ty, |$this:pat_param| $descriptor:expr) => {
        impl std::os::fd::AsFd for $type {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                let $this = self;
                $descriptor
            }
        }

        impl std::os::fd::AsRawFd for $type {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                std::os::fd::AsFd::as_fd(self).as_raw_fd()
            }
        }
    };
}

/// Implements `Debug` and the descriptor traits for a newtype that converts to and from `$twin`.
macro_rules! owns_descriptor {
    ($type:ident, $twin:ty, |$this:ident| $inner:expr) => {
        $crate::io::macros::lends_descriptor!($type, |$this| std::os::fd::AsFd::as_fd($inner));

        impl std::fmt::Debug for $type {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let $this = self;
                std::fmt::Debug::fmt($inner, formatter)
            }
        }

        impl From<std::os::fd::OwnedFd> for $type {
            fn from(descriptor: std::os::fd::OwnedFd) -> Self {
                <$twin>::from(descriptor).into()
            }
        }

        impl From<$type> for std::os::fd::OwnedFd {
            fn from(owner: $type) -> Self {
                <$twin>::from(owner).into()
            }
        }

        impl std::os::fd::FromRawFd for $type {
            unsafe fn from_raw_fd(descriptor: std::os::fd::RawFd) -> Self {
                // SAFETY: the caller gives up an open descriptor, as the trait requires.
                unsafe { std::os::fd::OwnedFd::from_raw_fd(descriptor) }.into()
            }
        }

        impl std::os::fd::IntoRawFd for $type {
            fn into_raw_fd(self) -> std::os::fd::RawFd {
                std::os::fd::OwnedFd::from(self).into_raw_fd()
            }
        }
    };
}

/// Declares one end of a pipe, which does `Read` or `Write` and can be given to a child process.
macro_rules! pipe_end {
    ($(#[$attribute:meta])* $type:ident($twin:ty): $trait:ident) => {
        $(#[$attribute])*
        pub struct $type($crate::io::Polled<$twin>);

        $crate::io::macros::owns_descriptor!($type, $twin, |this| this.0.get_ref());
        $crate::io::macros::forward!(impl $trait for $type, |this| &this.0);
        $crate::io::macros::forward!(impl $trait for &$type, |this| &this.0);

        impl From<$twin> for $type {
            fn from(end: $twin) -> Self {
                Self($crate::io::Polled::adopt(end))
            }
        }

        impl From<$type> for $twin {
            fn from(end: $type) -> Self {
                end.0.into_inner()
            }
        }

        impl From<$type> for std::process::Stdio {
            fn from(end: $type) -> Self {
                <$twin>::from(end).into()
            }
        }
    };
}

pub(crate) use {delegate, forward, lends_descriptor, owns_descriptor, pipe_end, setters};
