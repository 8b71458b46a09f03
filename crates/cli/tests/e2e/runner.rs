//! The runner with a real PostgreSQL, and with insta's own reviewer.

use std::process::Command;

use xtask::{Postgres, tools};

use crate::common::{Project, run, script_test};
use crate::forks::with_nodes;

#[tokio::test(flavor = "multi_thread")]
async fn the_stores_cases_hold_on_postgres() {
    crate::store_cases::all(&Postgres::start().unwrap().url).await;
}

#[test]
fn a_run_resumes_from_postgres() {
    let postgres = Postgres::start().unwrap();
    let project = Project::new(
        &[
            script_test("a", "true", ""),
            script_test("b", r"printf '\0'; test -f fixed", ""),
        ]
        .concat(),
    );
    project
        .run(&format!("test --db-url {}", postgres.url))
        .exits(1)
        .never_says("warning");
    project.write("fixed", "");
    project
        .run(&format!("test --resume --db-url {}", postgres.url))
        .exits(0)
        .says("1 passed earlier");
    assert!(!project.path(".chaintape").exists());
}

#[test]
fn postgres_is_reached_with_the_tls_that_its_url_asks_for() {
    let plain = Postgres::start().unwrap();
    let project = Project::new(&script_test("a", "true", ""));
    let [secure, other] = [(); 2].map(|()| Postgres::start_with_tls().unwrap());
    let trusting = |server: &Postgres| {
        format!(
            "sslmode=verify-full&sslrootcert={}",
            server.root_certificate().display()
        )
    };
    for (url, parameters, code, text) in [
        (&secure.url, "", 0, "1 passed"),
        (
            &secure.url,
            "sslmode=require&application_name=a%20b",
            0,
            "1 passed",
        ),
        (&secure.url, &trusting(&secure), 0, "1 passed"),
        (
            &secure.url,
            &trusting(&other),
            4,
            "invalid peer certificate",
        ),
        (
            &secure.url.replace("127.0.0.1", "localhost"),
            &trusting(&secure),
            4,
            "not valid for name",
        ),
        (
            &secure.url,
            "sslmode=verify-full",
            4,
            "invalid peer certificate",
        ),
        (&secure.url, "sslmode=disable", 4, "no encryption"),
        (&plain.socket_url(), "", 0, "1 passed"),
        (&plain.url, "sslmode=require", 4, "does not support TLS"),
        (&plain.url, "sslmode=strict", 2, "sslmode must be"),
        (
            &plain.url.replace("://", ":/"),
            "",
            2,
            "write it as postgres://",
        ),
        (
            &"host=127.0.0.1 password=CANARY-password".into(),
            "",
            2,
            "write it as postgres://",
        ),
        (
            &plain.url.replace("postgres:", "mysql:"),
            "",
            2,
            "give a file, or a postgres:// URL",
        ),
    ] {
        let url = url.replace("tester@", "tester:CANARY-password@");
        project
            .run(&format!("test --db-url '{url}?{parameters}'"))
            .exits(code)
            .says(text)
            .never_says("CANARY");
    }
}

#[test]
fn cargo_insta_accepts_a_changed_snapshot() {
    let project = Project::new(&script_test(
        "says: \"something\"",
        "cat said",
        "snapshot = true",
    ));
    project.write(
        "Cargo.toml",
        "[package]\nname = 'users-project'\nedition = '2024'\n",
    );
    project.write("src/lib.rs", "");
    for said in ["first\n", "\n  ---\nsecond  \n\n"] {
        project.write("said", said);
        project.run("test").exits(1);
        run(Command::new(tools::cargo_insta().unwrap())
            .args(["insta", "accept"])
            .current_dir(&project.0))
        .exits(0)
        .says("says-something.snap");
        project.run("test").exits(0);
    }
}

#[test]
fn a_client_gets_a_stubbed_fault_as_it_is_written() {
    let stub = "exit_code = 1\nstderr_matches = 'try later'\nstubs = [{ method = 'eth_chainId', error = { code = -32603, message = 'try later' } }]";
    with_nodes(
        &Project::new(&script_test("t", "cast chain-id", stub)),
        "test",
    )
    .exits(0);
}

#[test]
fn a_shared_cassette_takes_no_effect_and_keeps_nothing_of_a_failed_test() {
    let anvil = xtask::Anvil::start(&[]).unwrap();
    let account = format!("{:#042x}", 0xb0b);
    let shared = "chain = 'ethereum'\ncassette = 'shared.json'";
    let project = Project::new(
        &[
            format!("[ethereum]\nrpc_url = '{}'\n", anvil.url),
            script_test(
                "reads",
                &format!("test $(cast balance {account}) = 7"),
                shared,
            ),
            script_test(
                "writes",
                &format!("cast rpc anvil_setBalance {account} 0x7"),
                shared,
            ),
        ]
        .concat(),
    );
    with_nodes(&project, "test --mode record --title reads").exits(1);
    with_nodes(&project, "test --mode record --title writes")
        .exits(4)
        .says("a cassette of its own");
    with_nodes(&project, "test --mode record --title reads").exits(0);
}

#[test]
fn a_connection_that_was_closed_during_a_long_test_is_made_again() {
    let postgres = Postgres::start().unwrap();
    let project = Project::new(&script_test("long", "sleep 5", ""));
    let url = format!(
        "'{}?options=-c%20idle_session_timeout%3D3000'",
        postgres.url
    );
    project
        .run(&format!("test --db-url {url}"))
        .exits(0)
        .never_says("warning");
    project
        .run(&format!("report --db-url {}", postgres.url))
        .exits(0)
        .says("1 passed");
}
