//! Tests of atomic writes.

use std::{fs, io};

use chaintape_core::fs::{read_text, write_atomically};

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/file");
    write_atomically(&path, |out| out.write_all(b"\xef\xbb\xbfgood")).unwrap();

    let error = write_atomically(&path, |out| {
        out.write_all(b"half")
            .and(Err(io::Error::other("disk full")))
    })
    .unwrap_err();

    assert_eq!(
        error.to_string(),
        format!("cannot write {}: disk full", path.display())
    );
    assert_eq!(read_text(&path).unwrap(), "good");
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
}
