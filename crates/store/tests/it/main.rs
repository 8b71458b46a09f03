//! The store on SQLite. The end-to-end suite runs the same cases on PostgreSQL.

mod cases;

use chaintape_store::Store;

#[tokio::test(flavor = "multi_thread")]
async fn every_case_holds_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    cases::all(&folder.path().join("new/store.db").display().to_string()).await;
}

#[tokio::test]
async fn a_file_that_is_no_database_is_left_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "notes ".repeat(100)).unwrap();
    assert!(
        Store::open(&file.path().display().to_string())
            .await
            .unwrap_err()
            .to_string()
            .contains("not a database")
    );
    assert_eq!(
        std::fs::read_to_string(&file).unwrap(),
        "notes ".repeat(100)
    );
}

#[tokio::test]
async fn a_password_is_never_shown() {
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    for scheme in ["postgres", "mysql"] {
        let error = Store::open(&format!("{scheme}://me:CANARY@127.0.0.1:{port}/db"))
            .await
            .unwrap_err();
        assert!(!format!("{error} {error:?}").contains("CANARY"));
    }
}
