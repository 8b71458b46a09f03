//! What tests have measured, and when each alert was last sent.

use diesel::prelude::*;

use crate::{
    Store, StoreError,
    connection::with_connection,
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
    /// The series of the point. Only points of one series are compared with each other.
    pub series: String,
    /// When the point was taken, in microseconds since 1970.
    pub taken_at: i64,
    /// The measured value.
    pub value: f64,
    /// The point's standing, which says whether it counts towards a baseline.
    pub standing: String,
}

impl Store {
    /// Adds points, all or none.
    pub async fn add_measures(&self, rows: Vec<MeasureRow>) -> Result<(), StoreError> {
        with_connection!(self, |connection| connection.transaction(|connection| {
            rows.iter().try_for_each(|row| {
                diesel::insert_into(measures::table)
                    .values(row)
                    .execute(connection)
                    .map(drop)
            })
        }))
    }

    /// Returns the latest points that have the measure and series of `like` and one of these
    /// standings, newest first.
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
        with_connection!(self, |connection| query.load(connection))
    }

    /// Returns when an alert on this topic was last delivered.
    pub async fn last_alert(&self, project: &str, topic: &str) -> Result<Option<i64>, StoreError> {
        let query = alerts::table
            .find((project.to_owned(), topic.to_owned()))
            .select(alerts::sent_at);
        with_connection!(self, |connection| query.first(connection).optional())
    }

    /// Records that an alert on this topic was delivered.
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
        with_connection!(self, |connection| {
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
