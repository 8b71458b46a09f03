//! What must hold on either database.

use chaintape_store::{ResultRow, RunRow, Store, Timing};

/// Runs every case on the empty database at `location`.
pub(crate) async fn all(location: &str) {
    writers_that_start_together_lose_nothing(location).await;
    let store = Store::open(location).await.unwrap();
    a_series_has_the_results_of_its_runs(&store).await;
    a_timing_is_the_mean_of_the_last_ten_passes(&store).await;
    the_cache_drops_what_was_used_least_lately(&Store::open(location).await.unwrap()).await;
}

fn run(project: &str, id: &str, series: &str, started_at: i64) -> RunRow {
    let [id, project, origin, series] = [id, project, project, series].map(String::from);
    RunRow {
        id,
        project,
        origin,
        series,
        started_at,
        finished_at: None,
        summary: "{}".into(),
        batch: String::new(),
        job: String::new(),
    }
}

fn result(run_id: &str, test: &str, iteration: i64, outcome: &str, milliseconds: i64) -> ResultRow {
    let [run_id, test, fingerprint, outcome, detail] =
        [run_id, test, "f", outcome, "{}"].map(String::from);
    ResultRow {
        run_id,
        test,
        iteration,
        fingerprint,
        outcome,
        milliseconds,
        peak_memory: iteration,
        finished_at: iteration,
        detail,
    }
}

async fn writers_that_start_together_lose_nothing(location: &str) {
    let mut writers = tokio::task::JoinSet::new();
    for writer in 0..8 {
        let location = location.to_owned();
        let id = format!("writer {writer}");
        writers.spawn(async move {
            let store = Store::open(&location).await.unwrap();
            store
                .begin_run(run("crowd", &id, "crowd", writer))
                .await
                .unwrap();
            for test in 0..25 {
                store
                    .add_result(result(&id, &test.to_string(), 1, "passed", 1))
                    .await
                    .unwrap();
            }
        });
    }
    writers.join_all().await;
    assert_eq!(
        Store::open(location)
            .await
            .unwrap()
            .latest_series("crowd")
            .await
            .unwrap()
            .unwrap()
            .1
            .len(),
        200
    );
}

async fn a_series_has_the_results_of_its_runs(store: &Store) {
    assert_eq!(store.latest_series("series").await.unwrap(), None);
    let name = "é'); DROP TABLE runs; --";
    for (started_at, id, series) in [
        (1, "old", "old"),
        (2, "first", "first"),
        (3, "resumed", "first"),
    ] {
        store
            .begin_run(run("series", id, series, started_at))
            .await
            .unwrap();
        store
            .add_result(result(id, name, 1, "failed", 5))
            .await
            .unwrap();
    }
    let expected = ["first", "resumed"]
        .map(|id| result(id, name, 1, "failed", 5))
        .to_vec();
    assert_eq!(
        store.latest_series("series").await.unwrap(),
        Some(("first".into(), expected))
    );

    store.finish_run("resumed", 9, "[]".into()).await.unwrap();
    let newest = RunRow {
        finished_at: Some(9),
        summary: "[]".into(),
        ..run("series", "resumed", "first", 3)
    };
    assert_eq!(store.recent_runs("series", 1).await.unwrap(), [newest]);
}

async fn a_timing_is_the_mean_of_the_last_ten_passes(store: &Store) {
    store
        .begin_run(run("timed", "timed", "timed", 1))
        .await
        .unwrap();
    for iteration in 1..=12 {
        store
            .add_result(result("timed", "t", iteration, "passed", iteration * 100))
            .await
            .unwrap();
    }
    store
        .add_result(result("timed", "t", 13, "failed", 1))
        .await
        .unwrap();
    let expected = Timing {
        milliseconds: 750,
        peak_memory: 12,
        passes: 10,
    };
    assert_eq!(
        store.timings("timed").await.unwrap(),
        [("t".to_owned(), expected)].into()
    );
}

async fn the_cache_drops_what_was_used_least_lately(store: &Store) {
    let row = |number: i64| chaintape_store::CacheRow {
        key: number.to_string(),
        block: Some(number),
        used_at: number,
        size: 2,
        data: vec![0, 255],
    };
    let keys = || (0..1200).map(|number| number.to_string()).collect();
    store.cache((0..1200).map(row).collect()).await.unwrap();
    store.cache(vec![row(1)]).await.unwrap();
    assert_eq!(
        store
            .cached(vec!["0".into(), "none".into()], 5000)
            .await
            .unwrap()[0]
            .data,
        [0, 255]
    );
    store.trim_cache(5).await.unwrap();
    let mut left: Vec<_> = store
        .cached(keys(), 5001)
        .await
        .unwrap()
        .into_iter()
        .map(|row| row.key)
        .collect();
    left.sort();
    assert_eq!(left, ["0", "1199"]);
    assert_eq!(
        store.cached_blocks(1, 1199).await.unwrap(),
        [(Some(1199), "1199".into())]
    );
    store.clear_cache().await.unwrap();
    assert_eq!(store.cache_size().await.unwrap().bytes, 0);
}
