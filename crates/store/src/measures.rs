//! What tests have measured, and when each alert was last sent.

use diesel::prelude::*;

use crate::{
    Store, StoreError,
    connection::on_either,
    schema::{alerts, measures},
};

/// One point of a measure.
#[derive(Debug, Clone, PartialEq, Queryable, Insertable)]
#[diesel(table_name = measures)]
pub struct MeasureRow {
    /// Tells apart the projects that share a database.
    pub project: String,
    /// The test's name.
    pub test: String,
    /// The measure's name.
    pub name: String,
    /// Only points of one series can be compared.
    pub series: String,
    /// In microseconds since 1970.
    pub taken_at: i64,
    /// What was measured.
    pub value: f64,
    /// Whether it counts towards a baseline.
    pub standing: String,
}

impl Store {
    /// Adds points, all or none.
    pub async fn add_measures(&self, rows: Vec<MeasureRow>) -> Result<(), StoreError> {
        on_either!(self, |connection| connection.transaction(|connection| {
            rows.iter().try_for_each(|row| {
                diesel::insert_into(measures::table)
                    .values(row)
                    .execute(connection)
                    .map(drop)
            })
        }))
    }

    /// The latest points of the same measure and series as `like` that have one of these standings, newest first.
    pub async fn latest_measures(
        &self,
        like: &MeasureRow,
        standings: &'static [&str],
        limit: i64,
    ) -> Result<Vec<MeasureRow>, StoreError> {
        let MeasureRow {
            project,
            test,
            name,
            series,
            ..
        } = like.clone();
        let own = measures::project
            .eq(project)
            .and(measures::test.eq(test))
            .and(measures::name.eq(name))
            .and(measures::series.eq(series));
        let query = measures::table
            .filter(own.and(measures::standing.eq_any(standings)))
            .order(measures::taken_at.desc())
            .limit(limit);
        on_either!(self, |connection| query.load(connection))
    }

    /// When an alert on this topic was last delivered.
    pub async fn last_alert(&self, project: &str, topic: &str) -> Result<Option<i64>, StoreError> {
        let query = alerts::table
            .find((project.to_owned(), topic.to_owned()))
            .select(alerts::sent_at);
        on_either!(self, |connection| query.first(connection).optional())
    }

    /// Notes that one was delivered.
    pub async fn note_alert(
        &self,
        project: &str,
        topic: &str,
        sent_at: i64,
    ) -> Result<(), StoreError> {
        let row = (
            alerts::project.eq(project.to_owned()),
            alerts::topic.eq(topic.to_owned()),
            alerts::sent_at.eq(sent_at),
        );
        on_either!(self, |connection| {
            let insertion = diesel::insert_into(alerts::table)
                .values(row)
                .on_conflict(alerts::table.primary_key());
            insertion
                .do_update()
                .set(alerts::sent_at.eq(sent_at))
                .execute(connection)
                .map(drop)
        })
    }
}
