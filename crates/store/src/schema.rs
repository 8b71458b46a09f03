//! The tables that the migrations create, as diesel sees them.

diesel::table! {
    runs (id) {
        id -> Text,
        project -> Text,
        origin -> Text,
        series -> Text,
        started_at -> BigInt,
        finished_at -> Nullable<BigInt>,
        summary -> Text,
        batch -> Text,
        job -> Text,
    }
}

diesel::table! {
    results (run_id, test, iteration) {
        run_id -> Text,
        test -> Text,
        iteration -> BigInt,
        fingerprint -> Text,
        outcome -> Text,
        milliseconds -> BigInt,
        peak_memory -> BigInt,
        finished_at -> BigInt,
        detail -> Text,
    }
}

diesel::joinable!(results -> runs (run_id));
diesel::allow_tables_to_appear_in_same_query!(results, runs);

diesel::table! {
    history (key) {
        key -> Text,
        block -> Nullable<BigInt>,
        used_at -> BigInt,
        size -> BigInt,
        data -> Binary,
    }
}

diesel::table! {
    indexes (name) {
        name -> Text,
        block -> BigInt,
        hash -> Binary,
    }
}

diesel::table! {
    indexed (index_name, kind, owner, name) {
        index_name -> Text,
        kind -> Text,
        owner -> Text,
        name -> Binary,
        value -> Binary,
    }
}

diesel::table! {
    measures (project, test, name, series, taken_at) {
        project -> Text,
        test -> Text,
        name -> Text,
        series -> Text,
        taken_at -> BigInt,
        value -> Double,
        standing -> Text,
    }
}

diesel::table! {
    alerts (project, topic) {
        project -> Text,
        topic -> Text,
        sent_at -> BigInt,
    }
}
