//! Tests of the supervisor, on real processes.

use std::{fs, time::Duration};

use chaintape_forks::{Cue, Ending, MAX_OUTPUT_BYTES, Process, ProcessSpec};
use serde_json::json;

fn shell(script: &str) -> Process {
    Process::spawn(&ProcessSpec::new(["sh", "-c", script])).unwrap()
}

async fn ends(pid: &str) {
    let is_alive =
        || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    let gone = async {
        while is_alive() {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), gone)
        .await
        .unwrap();
}

#[tokio::test]
async fn an_event_that_came_before_the_wait_still_counts() {
    let process = shell(r#"echo '{"event":"up","node":{"port":4000,"id":1}}' >&2; echo done"#);
    assert_eq!(process.wait().await, Ending::Code(0));
    let cue = Cue::Event {
        fields: json!({ "event": "up", "node": { "id": 1 } }),
        capture: [("PORT".into(), "/node/port".into())].into(),
    };
    assert_eq!(process.wait_for(&cue).await.unwrap()["PORT"], "4000");
}

#[tokio::test]
async fn only_a_whole_line_is_matched() {
    let process = shell("printf 'port 40'; sleep 0.1; echo 00; exec sleep 600");
    assert_eq!(
        process
            .wait_for(&Cue::line(r"port (?<P>\d+)").unwrap())
            .await
            .unwrap()["P"],
        "4000"
    );
    assert_eq!(process.stop().await, Ending::Signal(15));
}

#[tokio::test]
async fn a_wait_fails_at_once_when_the_process_dies() {
    let process = shell("echo no such flag >&2; exit 3");
    let error = process
        .wait_for(&Cue::line("ready").unwrap())
        .await
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "sh exited with 3 before a line with /ready/"
    );
    assert_eq!(process.output().tail(), "no such flag");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn grandchildren_end_with_the_child_or_the_handle_even_outside_the_group() {
    for (ending, holds_on) in [("true", true), ("wait", false)] {
        let process = shell(&format!(
            "sleep 600 & a=$!; setsid sleep 600 & echo $a $!; {ending}"
        ));
        let pids = process
            .wait_for(&Cue::line(r"(?<a>\d+) (?<b>\d+)").unwrap())
            .await
            .unwrap();
        let _held = holds_on.then_some(process);
        for pid in pids.values() {
            ends(pid).await;
        }
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_grandchild_ends_even_while_it_changes_its_program() {
    // It counts down, so that one which escapes ends by itself, though only after the wait has
    // failed.
    let again = r#"[ "$1" -gt 0 ] && exec sh -c "$0" "$0" $(($1 - 1)); exec sleep 90"#;
    for _ in 0..40 {
        let process = shell(&format!(
            "setsid sh -c 'echo $$; {again}' '{again}' 2000 & wait"
        ));
        let pids = process
            .wait_for(&Cue::line(r"(?<pid>\d+)").unwrap())
            .await
            .unwrap();
        drop(process);
        ends(&pids["pid"]).await;
    }
}

#[tokio::test]
async fn input_and_output_of_any_size_pass_without_blocking() {
    let stdin = [vec![b'a'; MAX_OUTPUT_BYTES], b"end".to_vec()].concat();
    let process = Process::spawn(&ProcessSpec {
        stdin,
        ..ProcessSpec::new(["cat"])
    })
    .unwrap();
    process.wait().await;
    let output = process.output();
    assert!(
        output.is_cut && output.stdout.len() == MAX_OUTPUT_BYTES && output.stdout.ends_with(b"end")
    );
}
