//! Truncated, oversized and deeply nested input, under a cap on memory and on time.

use std::{
    fs,
    io::{self, Read},
    process::Command,
};

use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers::any};

use crate::common::{Project, Run, run};

const BACKTEST: &str =
    "backtest --target 0x5FbDB2315678afecb367f032d93F642f64180aa3 --from-block 4 --to-block 12";
const CASSETTE: &str = "--cassette chaintape-example/vault.vcr.json";

/// With 2 GB of memory, and a minute of processor time.
fn capped(project: &Project, words: &str) -> Run {
    let mut command = Command::new("sh");
    command.args([
        "-c",
        r#"ulimit -d 2000000 && ulimit -t 60 && exec "$@""#,
        "sh",
        env!("CARGO_BIN_EXE_chaintape"),
    ]);
    let run = run(command
        .args(shlex::split(words).unwrap())
        .current_dir(&project.0)
        .env("CHAINTAPE_CACHE_MB", "0"));
    assert!(
        run.stdout.len() + run.stderr.len() < 4000,
        "{words:.100}: {:.4000}",
        run.stderr
    );
    run
}

fn project() -> Project {
    let project = Project(tempfile::tempdir().unwrap());
    project.run("init").exits(0);
    project
}

#[test]
fn files_are_refused_with_their_name_and_the_cause() {
    let project = project();
    let example = |name: &str| project.read(&format!("chaintape-example/{name}"));
    let cassette = example("vault.vcr.json");
    let artifact = example("VaultSolvency.json");
    let nested = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
    let typed = |kind: String| {
        format!(
            r#"{{"bytecode":"0x00","abi":[{{"type":"constructor","inputs":[{{"name":"a","type":"{kind}"}}]}}]}}"#
        )
    };
    let show = "vcr show --cassette";
    let check = format!("{BACKTEST} {CASSETTE} --args [] --assertion");
    let huge_answer = cassette.replacen("\"0x7a69\"", &format!("\"{}\"", "0".repeat(400 << 20)), 1);
    for (command, name, text, cause) in [
        (
            show,
            "cut.json",
            cassette[..cassette.len() / 2].into(),
            "it ends early",
        ),
        (show, "huge.json", huge_answer, "larger than 384 MiB"),
        (
            show,
            "deep.json",
            cassette.replacen("[]", &nested, 1),
            "deep",
        ),
        (
            &check,
            "cut.json",
            artifact[..artifact.len() / 2].into(),
            "not a valid artifact",
        ),
        (
            &check,
            "huge.json",
            " ".repeat(65 << 20),
            "larger than 64 MiB",
        ),
        (
            &check,
            "deep.json",
            format!(r#"{{"bytecode":{nested}}}"#),
            "recursion limit",
        ),
        (
            &check,
            "arrays.json",
            typed(format!("uint8{}", "[]".repeat(1_000_000))),
            "a type of more than",
        ),
        (
            &check,
            "tuples.json",
            typed(nested.replace('[', "(").replace(']', ")")),
            "a type of more than",
        ),
        (
            "scenario",
            "cut.yaml",
            example("deposit.yaml")
                .split("withdraw")
                .next()
                .unwrap()
                .into(),
            "cut.yaml:",
        ),
        (
            "scenario",
            "huge.yaml",
            "#".repeat(9 << 20),
            "larger than 8 MiB",
        ),
        (
            "scenario",
            "deep.yaml",
            "- ".repeat(200_000),
            "nested more than 32 deep",
        ),
        ("scenario", "deep.json", nested.clone(), "nest"),
    ] {
        project.write(name, &text);
        capped(&project, &format!("{command} {name}"))
            .exits(2)
            .says(name)
            .says(cause);
        fs::remove_file(project.path(name)).unwrap();
    }
}

#[test]
fn expressions_are_refused_with_the_cause() {
    let project = project();
    for (text, cause) in [
        ("(1 + 2".to_owned(), "but found the end"),
        ("1 + ".repeat(30_000) + "1 > 0", "at most 10000 bytes"),
        (
            format!("{0:(>4000}true{0:)<4000}", ""),
            "nested more than 32 deep",
        ),
    ] {
        capped(&project, &format!("{BACKTEST} {CASSETTE} --check '{text}'"))
            .exits(2)
            .says(cause);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nodes_replies_are_refused_with_the_cause() {
    let bomb = zstd::encode_all(io::repeat(b' ').take(3 << 30), 1).unwrap();
    let answer = |result: String| {
        move |request: &Request| {
            let call: serde_json::Value = request.body_json().unwrap();
            let one = |call: &serde_json::Value| {
                format!(
                    r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#,
                    call["id"]
                )
            };
            let all = call
                .as_array()
                .map(|calls| format!("[{}]", calls.iter().map(one).collect::<Vec<_>>().join(",")));
            ResponseTemplate::new(200).set_body_string(all.unwrap_or_else(|| one(&call)))
        }
    };
    let project = project();
    for (mock, cause) in [
        (
            Mock::given(any()).respond_with(answer("\"0x".into())),
            "not an answer",
        ),
        (
            Mock::given(any()).respond_with(answer(format!("{0:[>60000}{0:]<60000}", ""))),
            "malformed",
        ),
        (
            Mock::given(any()).respond_with(
                ResponseTemplate::new(200)
                    .insert_header("content-encoding", "zstd")
                    .set_body_bytes(bomb),
            ),
            "larger than 256 MiB",
        ),
    ] {
        let node = MockServer::start().await;
        mock.mount(&node).await;
        let words = format!(
            "replay --from-block 1 --to-block 1 --rpc-url {}",
            node.uri()
        );
        tokio::task::block_in_place(|| capped(&project, &words))
            .exits(4)
            .says(cause);
    }
}
