use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};

use greenlane::fs::{self, DirBuilder, File, TryLockError};

use crate::fixture::*;

#[test]
fn files_are_read_written_and_sought() {
    everywhere(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        assert_kind(File::open(&path), ErrorKind::NotFound);

        let mut file =
            File::options().read(true).write(true).create(true).mode(0o600).open(&path).unwrap();
        file.write_all(b"hello world").unwrap();
        file.write_all_at(b"W", 6).unwrap();
        assert_eq!(file.seek(SeekFrom::End(-5)).unwrap(), 6);
        expect(file.try_clone().unwrap(), "World");
        file.set_len(5).unwrap();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

        let mut text = String::new();
        File::open(&path).unwrap().read_to_string(&mut text).unwrap();
        assert_eq!(text, "hello");
        assert_kind(File::create_new(&path), ErrorKind::AlreadyExists);
        assert_eq!(File::create(&path).unwrap().metadata().unwrap().len(), 0);
    });
}

#[test]
fn trees_are_made_listed_and_removed() {
    everywhere(|| {
        let directory = tempfile::tempdir().unwrap();
        let tree = directory.path().join("outer/inner");
        DirBuilder::new().recursive(true).mode(0o700).create(&tree).unwrap();
        fs::write(tree.join("a"), "text").unwrap();
        assert_eq!(fs::copy(tree.join("a"), tree.join("b")).unwrap(), 4);
        fs::rename(tree.join("b"), tree.join("c")).unwrap();
        fs::symlink("c", tree.join("link")).unwrap();
        assert_eq!(fs::read_to_string(tree.join("link")).unwrap(), "text");

        let describe =
            |entry: fs::DirEntry| (entry.file_name(), entry.file_type().unwrap().is_symlink());
        let mut entries: Vec<_> = fs::read_dir(&tree).unwrap().flatten().map(describe).collect();
        entries.sort();
        assert_eq!(entries, [("a".into(), false), ("c".into(), false), ("link".into(), true)]);
        fs::remove_dir_all(directory.path().join("outer")).unwrap();
        assert!(!fs::exists(&tree).unwrap());
    });
}

#[test]
fn a_call_that_sleeps_in_the_kernel_lets_other_tasks_run() {
    everywhere(|| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let [holder, waiter] = [(); 2].map(|()| File::open(file.path()).unwrap());
        holder.lock().unwrap();
        assert!(matches!(waiter.try_lock(), Err(TryLockError::WouldBlock)));
        let releaser = later(move || holder.unlock().unwrap());
        waiter.lock().unwrap();
        releaser.join().unwrap();
    });
}
