//! Counts how often each check ran, because a check that never ran has not passed.

use serde::{Deserialize, Serialize};

use crate::Verdict;

/// The kind of a check, as the user specified it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "named as the flags are")]
pub enum CheckKind {
    #[default]
    Assertion,
    Check,
    Property,
    Watch,
    Override,
    /// A scenario's `--override`. It must run, but unlike a backtest's it reaches no verdict.
    Patch,
}

/// The number of transactions on which a check or a function reached a verdict.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    /// The name of the check or function. It is untrusted text.
    pub name: String,
    /// The number of transactions on which it passed or failed.
    pub ran: u64,
    /// The number of transactions on which it failed, or whose outcome replacement code changed.
    pub failed: u64,
}

/// The counts of one check, and of its functions if it is an assertion.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runs {
    /// The kind of the check.
    pub kind: CheckKind,
    /// The count of the check as a whole.
    #[serde(flatten)]
    pub count: Count,
    /// The count of each registered function.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<Count>,
    /// Whether it is acceptable that the check never runs.
    #[serde(
        rename = "optional",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_optional: bool,
}

/// The results of one check on one transaction, as [`Runs`] counts them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Run {
    /// Whether the check failed, or `None` if it reached no verdict.
    pub has_failed: Option<bool>,
    /// Whether each function failed, or `None` if it reached no verdict.
    pub functions: Vec<Option<bool>>,
    /// The reasons why the check, or a part of it, could not run. A reason that every transaction
    /// gives is an error in the check.
    pub refusals: Vec<String>,
}

impl Verdict {
    /// Returns `Some(true)` for a failure, `Some(false)` for a pass, and otherwise `None`.
    pub fn has_failed(&self) -> Option<bool> {
        matches!(self, Self::Passed | Self::Failed { .. }).then(|| *self != Self::Passed)
    }
}

impl Run {
    /// Whether each of the check's [`names`](Runs::names) failed, or `None` where there is no
    /// verdict.
    pub fn verdicts(&self) -> &[Option<bool>] {
        if self.functions.is_empty() {
            std::slice::from_ref(&self.has_failed)
        } else {
            &self.functions
        }
    }

    /// Intersects `common`, the refusals that all earlier runs share, with this run's.
    pub fn narrow(&self, common: &mut Option<Vec<String>>) {
        common
            .get_or_insert_with(|| self.refusals.clone())
            .retain(|refusal| self.refusals.contains(refusal));
    }
}

impl Count {
    fn new(name: String) -> Self {
        Self {
            name,
            ran: 0,
            failed: 0,
        }
    }

    fn add(&mut self, ran: u64, failed: u64) {
        self.ran = self.ran.saturating_add(ran);
        self.failed = self.failed.saturating_add(failed);
    }
}

impl Runs {
    /// Creates counts that are all zero.
    pub fn new(kind: CheckKind, name: String, functions: Vec<String>) -> Self {
        Self {
            kind,
            count: Count::new(name),
            functions: functions.into_iter().map(Count::new).collect(),
            is_optional: false,
        }
    }

    /// Adds the results of one transaction.
    pub fn note(&mut self, run: &Run) {
        let parts = self
            .functions
            .iter_mut()
            .zip(&run.functions)
            .chain([(&mut self.count, &run.has_failed)]);
        parts.for_each(|(count, failed)| {
            count.add(failed.is_some().into(), (*failed == Some(true)).into())
        });
    }

    /// The name under which an assertion's function is counted.
    pub(crate) fn name_of_function(function: &str, assertion: &str) -> String {
        format!("{function} of {assertion}")
    }

    /// The names that are counted separately: those of the functions, or else that of the check
    /// itself.
    pub fn names(&self) -> Vec<String> {
        match &self.functions[..] {
            [] => vec![self.count.name.clone()],
            functions => functions
                .iter()
                .map(|own| Self::name_of_function(&own.name, &self.count.name))
                .collect(),
        }
    }

    /// The count for each of the [`names`](Self::names).
    pub fn counts(&self) -> &[Count] {
        if self.functions.is_empty() {
            std::slice::from_ref(&self.count)
        } else {
            &self.functions
        }
    }

    /// Adds the counts of the same check on other transactions.
    pub fn add(&mut self, more: &Self) {
        let parts = self
            .functions
            .iter_mut()
            .zip(&more.functions)
            .chain([(&mut self.count, &more.count)]);
        parts.for_each(|(own, more)| own.add(more.ran, more.failed));
    }

    /// Merges `more` into `all`, by kind and name.
    pub fn add_all(all: &mut Vec<Self>, more: &[Self]) {
        for more in more {
            match all
                .iter_mut()
                .find(|own| (own.kind, &own.count.name) == (more.kind, &more.count.name))
            {
                Some(own) => own.add(more),
                None => all.push(more.clone()),
            }
        }
    }

    /// The entries of `all` whose names occur in `some`.
    pub fn among(all: &[Self], some: &[Self]) -> Vec<Self> {
        all.iter()
            .filter(|runs| some.iter().any(|own| own.count.name == runs.count.name))
            .cloned()
            .collect()
    }

    /// A phrase for messages, such as `the check NAME`. `quote` formats the name.
    pub fn title(&self, quote: &dyn Fn(&str) -> String) -> String {
        let kind = match self.kind {
            CheckKind::Assertion => "the assertion",
            CheckKind::Check => "the check",
            CheckKind::Property => "the properties",
            CheckKind::Watch => "the watch",
            CheckKind::Override | CheckKind::Patch => "the new code of",
        };
        format!("{kind} {}", quote(&self.count.name))
    }

    /// Whether a required check never ran, or no check ran at all.
    pub fn any_unexercised(all: &[Self]) -> bool {
        all.iter()
            .any(|runs| runs.count.ran == 0 && !runs.is_optional)
            || (all.iter().any(|runs| runs.kind != CheckKind::Patch) && !Self::any_verdict(all))
    }

    /// Whether any check reached a verdict.
    pub fn any_verdict(all: &[Self]) -> bool {
        all.iter()
            .any(|runs| runs.kind != CheckKind::Patch && runs.count.ran > 0)
    }

    /// A sentence that lists the checks and functions that never ran, if there are any.
    pub fn never_ran(all: &[Self], quote: &dyn Fn(&str) -> String) -> Option<String> {
        let idle = |runs: &Self| match runs.count.ran {
            0 if runs.is_optional => Vec::new(),
            0 => vec![runs.title(quote)],
            _ => {
                let idle = runs.functions.iter().filter(|function| function.ran == 0);
                idle.map(|function| format!("{} of {}", quote(&function.name), runs.title(quote)))
                    .collect()
            }
        };
        let names: Vec<_> = all.iter().flat_map(idle).collect();
        (!names.is_empty()).then(|| format!("Never ran: {}.", names.join("; ")))
    }
}

/// A `#[serde(with)]` module that stores each function of an assertion as its own list entry.
pub mod flat_runs {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{CheckKind, Count, Runs};

    #[derive(Serialize, Deserialize)]
    struct Entry {
        kind: CheckKind,
        #[serde(flatten)]
        count: Count,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        function: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        assertion: Option<Count>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        optional: bool,
    }

    /// Serialises the counts as a flat list.
    pub fn serialize<S: Serializer>(all: &[Runs], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(all.iter().flat_map(|runs| {
            runs.names().into_iter().enumerate().map(|(place, name)| {
                let function = runs.functions.get(place);
                Entry {
                    kind: runs.kind,
                    count: Count {
                        name,
                        ..*function.unwrap_or(&runs.count)
                    },
                    function: function.map(|function| function.name.clone()),
                    assertion: function.map(|_| runs.count.clone()),
                    optional: runs.is_optional,
                }
            })
        }))
    }

    /// Deserialises a flat list, and groups the functions by assertion.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Runs>, D::Error> {
        let mut all = Vec::<Runs>::new();
        for Entry {
            kind,
            count,
            function,
            assertion,
            optional,
        } in Vec::deserialize(deserializer)?
        {
            let functions = Vec::from_iter(function.map(|name| Count { name, ..count }));
            match all.last_mut() {
                Some(last) if assertion.as_ref() == Some(&last.count) => {
                    last.functions.extend(functions)
                }
                _ => all.push(Runs {
                    kind,
                    count: assertion.unwrap_or(count),
                    functions,
                    is_optional: optional,
                }),
            }
        }
        Ok(all)
    }
}
