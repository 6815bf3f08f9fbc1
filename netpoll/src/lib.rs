//! Descriptor readiness over epoll for greenlane.
