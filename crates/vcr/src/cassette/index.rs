//! The index from requests to their answers. It starts in memory, and spills to a temporary
//! database once it is large.

use std::{collections::HashMap, io, iter};

use jiff::Timestamp;
use redb::{Database, ReadOnlyTable, ReadableDatabase, TableDefinition};
use serde::{Deserialize, Serialize};

use super::{Request, bodies::Body};

/// The most requests that are indexed in memory, which take about 100 MB.
const MAX_IN_MEMORY: usize = 250_000;
const PAGE_CACHE_BYTES: usize = 32 << 20;
const TABLE: TableDefinition<'_, &str, &[u8]> = TableDefinition::new("answers");

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Answer {
    pub(super) body: Body,
    pub(super) recorded_at: Timestamp,
}

type Entry = (Request, Vec<Answer>);

pub(super) struct Index {
    /// The entries in memory. They supersede what the database has for the same request.
    recent: HashMap<Request, Vec<Answer>>,
    spilled: Option<Spilled>,
    max_in_memory: usize,
    len: usize,
}

struct Spilled {
    table: ReadOnlyTable<&'static str, &'static [u8]>,
    database: Database,
}

impl Default for Index {
    fn default() -> Self {
        Self {
            recent: HashMap::new(),
            spilled: None,
            max_in_memory: MAX_IN_MEMORY,
            len: 0,
        }
    }
}

impl Index {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Calls `look` with the request's answers, which may be none.
    pub(super) fn with<T>(
        &self,
        request: &Request,
        look: impl FnOnce(&[Answer]) -> T,
    ) -> io::Result<T> {
        Ok(match self.recent.get(request) {
            Some(answers) => look(answers),
            None => look(&self.in_file(request)?),
        })
    }

    fn in_file(&self, request: &Request) -> io::Result<Vec<Answer>> {
        let Some(spilled) = &self.spilled else {
            return Ok(Vec::new());
        };
        let found = spilled
            .table
            .get(request.as_str())
            .map_err(io::Error::other)?;
        Ok(found
            .map(|answers| serde_json::from_slice(answers.value()))
            .transpose()?
            .unwrap_or_default())
    }

    pub(super) fn push(&mut self, request: Request, answer: Answer) -> io::Result<()> {
        if let Some(answers) = self.recent.get_mut(&request) {
            answers.push(answer);
            return Ok(());
        }
        let mut answers = self.in_file(&request)?;
        self.len += usize::from(answers.is_empty());
        answers.reserve_exact(1);
        answers.push(answer);
        self.recent.insert(request, answers);
        if self.recent.len() >= self.max_in_memory {
            self.spill().map_err(io::Error::other)
        } else {
            Ok(())
        }
    }

    fn spill(&mut self) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let fresh = match self.spilled {
            Some(_) => None,
            None => Some(
                Database::builder()
                    .set_cache_size(PAGE_CACHE_BYTES)
                    .create_file(tempfile::tempfile()?)?,
            ),
        };
        let database = fresh
            .as_ref()
            .or(self.spilled.as_ref().map(|spilled| &spilled.database))
            .ok_or("no file")?;
        let transaction = database.begin_write()?;
        {
            let mut table = transaction.open_table(TABLE)?;
            for (request, answers) in self.recent_in_order() {
                table.insert(request.as_str(), &serde_json::to_vec(answers)?[..])?;
            }
        }
        transaction.commit()?;
        let table = database.begin_read()?.open_table(TABLE)?;
        let database = fresh.or_else(|| Some(self.spilled.take()?.database));
        self.spilled = database.map(|database| Spilled { table, database });
        self.recent.clear();
        Ok(())
    }

    fn recent_in_order(&self) -> Vec<(&Request, &Vec<Answer>)> {
        let mut entries: Vec<_> = self.recent.iter().collect();
        entries.sort_unstable_by_key(|(request, _)| *request);
        entries
    }

    /// Every entry, in the order of the requests.
    pub(super) fn entries(&self) -> io::Result<impl Iterator<Item = io::Result<Entry>>> {
        let rows = self
            .spilled
            .as_ref()
            .map(|spilled| spilled.table.range::<&str>(..))
            .transpose()
            .map_err(io::Error::other)?;
        let older = rows.into_iter().flatten().map(|row| {
            let (request, answers) = row.map_err(io::Error::other)?;
            Ok((
                Request::of_canonical(request.value()),
                serde_json::from_slice(answers.value())?,
            ))
        });
        let is_current = |entry: &io::Result<Entry>| {
            !entry
                .as_ref()
                .is_ok_and(|(request, _)| self.recent.contains_key(request))
        };
        let mut older = older.filter(is_current).peekable();
        let mut recent = self.recent_in_order().into_iter().peekable();
        Ok(iter::from_fn(move || {
            let is_next = |entry: &io::Result<Entry>| !matches!((entry, recent.peek()), (Ok((old, _)), Some((new, _))) if *new < old);
            older.next_if(is_next).or_else(|| {
                recent
                    .next()
                    .map(|(request, answers)| Ok((request.clone(), answers.clone())))
            })
        }))
    }

    /// Applies `change` to each request's answers. A request that is left with none is removed.
    pub(super) fn rewrite(
        &mut self,
        mut change: impl FnMut(&Request, &mut Vec<Answer>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut rewritten = Self {
            max_in_memory: self.max_in_memory,
            ..Self::default()
        };
        for entry in self.entries()? {
            let (request, mut answers) = entry?;
            change(&request, &mut answers)?;
            answers
                .into_iter()
                .try_for_each(|answer| rewritten.push(request.clone(), answer))?;
        }
        *self = rewritten;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
           #![proptest_config(ProptestConfig { cases: 8, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

           #[test]
           fn spilling_changes_nothing(pushes in prop::collection::vec((0..30u8, any::<u128>()), 20..60)) {
    let mut index = Index { max_in_memory: 7, ..Index::default() };
    let mut model = BTreeMap::<_, Vec<_>>::new();
               for (key, digest) in pushes {
                   let request = Request::of_canonical(&key.to_string());
                   let answer = Answer { body: Body::Shared(digest), recorded_at: Timestamp::UNIX_EPOCH };
                   index.push(request.clone(), answer.clone())?;
                   model.entry(request.clone()).or_default().push(answer);
                   prop_assert_eq!(&index.with(&request, <[_]>::to_vec)?, &model[&request]);
               }
               prop_assert!(index.spilled.is_some() && index.len() == model.len());
               prop_assert_eq!(index.entries()?.collect::<io::Result<Vec<_>>>()?, Vec::from_iter(model.clone()));
               index.rewrite(|_, answers| {
                   answers.pop();
                   Ok(())
               })?;
               prop_assert_eq!(index.len(), model.values().filter(|answers| answers.len() > 1).count());
           }
       }
}
