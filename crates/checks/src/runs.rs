//! How often each check has run, since one that never did has not passed.

use serde::{Deserialize, Serialize};

use crate::Verdict;

/// What a user has named to be put to transactions.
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
}

/// On how many transactions something has had a verdict.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    /// What it is called. It may hold anything.
    pub name: String,
    /// The transactions on which it passed or failed.
    pub ran: u64,
    /// Those on which it failed, or which new code changes.
    pub failed: u64,
}

/// The counts of one check, and of its functions if it is an assertion.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runs {
    /// What it is.
    pub kind: CheckKind,
    /// Its own count.
    #[serde(flatten)]
    pub count: Count,
    /// Each registered function's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<Count>,
    /// Whether it is no fault that it never runs.
    #[serde(
        rename = "optional",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_optional: bool,
}

/// What one transaction adds to those counts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Run {
    /// Whether it failed, if it had a verdict.
    pub has_failed: Option<bool>,
    /// The same for each function.
    pub functions: Vec<Option<bool>>,
    /// Why it, or a part of it, could not run here. What every transaction says is a mistake in the check.
    pub refusals: Vec<String>,
}

impl Verdict {
    /// Whether it is a failure, if it is that or a pass.
    pub fn has_failed(&self) -> Option<bool> {
        matches!(self, Self::Passed | Self::Failed { .. }).then(|| *self != Self::Passed)
    }
}

impl Run {
    /// Whether each of its check's [`names`](Runs::names) failed, if it had a verdict.
    pub fn verdicts(&self) -> &[Option<bool>] {
        if self.functions.is_empty() {
            std::slice::from_ref(&self.has_failed)
        } else {
            &self.functions
        }
    }

    /// Leaves of the refusals that every run so far has had those that this one has too.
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
        (self.ran, self.failed) = (
            self.ran.saturating_add(ran),
            self.failed.saturating_add(failed),
        );
    }
}

impl Runs {
    /// The counts of something that has not run yet.
    pub fn new(kind: CheckKind, name: String, functions: Vec<String>) -> Self {
        Self {
            kind,
            count: Count::new(name),
            functions: functions.into_iter().map(Count::new).collect(),
            is_optional: false,
        }
    }

    /// Counts one transaction.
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

    /// What a function of an assertion is counted under.
    pub(crate) fn name_of_function(function: &str, assertion: &str) -> String {
        format!("{function} of {assertion}")
    }

    /// The name of each thing that it counts apart: itself, or else each function.
    pub fn names(&self) -> Vec<String> {
        match &self.functions[..] {
            [] => vec![self.count.name.clone()],
            functions => functions
                .iter()
                .map(|own| Self::name_of_function(&own.name, &self.count.name))
                .collect(),
        }
    }

    /// The count of each of those.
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

    /// Adds each of `more` to the one of its name among `all`, or else to the list.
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

    /// Those of `all` that have the names of `some`.
    pub fn among(all: &[Self], some: &[Self]) -> Vec<Self> {
        all.iter()
            .filter(|runs| some.iter().any(|own| own.count.name == runs.count.name))
            .cloned()
            .collect()
    }

    /// Such as `the check` and its text, with the name as `quote` gives it.
    pub fn title(&self, quote: &dyn Fn(&str) -> String) -> String {
        let kind = match self.kind {
            CheckKind::Assertion => "the assertion",
            CheckKind::Check => "the check",
            CheckKind::Property => "the properties",
            CheckKind::Watch => "the watch",
            CheckKind::Override => "the new code of",
        };
        format!("{kind} {}", quote(&self.count.name))
    }

    /// Whether one that had to run has not, or none has.
    pub fn any_unexercised(all: &[Self]) -> bool {
        all.iter()
            .any(|runs| runs.count.ran == 0 && !runs.is_optional)
            || (!all.is_empty() && all.iter().all(|runs| runs.count.ran == 0))
    }

    /// A sentence that names those that ran on nothing, and such functions of the others.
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

/// For `#[serde(with)]`: a list in which each function of an assertion is an entry of its own.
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

    /// Writes the list.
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

    /// Reads it.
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
