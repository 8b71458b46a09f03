//! Finding where two JSON texts differ, without rounding any number.

use std::{collections::BTreeMap, fmt};

use chaintape_core::text::shorten;
use serde::Serialize;
use serde_json::value::RawValue;

use super::canonical::{canonical, minified};

/// Below this depth values are compared whole.
const MAX_DEPTH: usize = 64;

/// The first place at which a recorded value and another differ.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// The path of the value, such as `params[1]` or `result.logs[0].data`.
    pub place: String,
    /// The value in the cassette.
    pub recorded: String,
    /// The value that it was compared with.
    pub now: String,
}

impl Difference {
    /// Finds the first difference. Key order and the letter case of hex do not count, and neither
    /// do paths for which `ignore` is true.
    pub(crate) fn first(recorded: &str, now: &str, ignore: &dyn Fn(&str) -> bool) -> Option<Self> {
        find(Some(recorded), Some(now), String::new(), 0, ignore)
    }
}

fn find(
    recorded: Option<&str>,
    now: Option<&str>,
    place: String,
    depth: usize,
    ignore: &dyn Fn(&str) -> bool,
) -> Option<Difference> {
    if recorded == now || ignore(&place) {
        return None;
    }
    if let Some((recorded, now)) = recorded.zip(now).filter(|_| depth < MAX_DEPTH) {
        let inside = |a: Option<&&RawValue>, b: Option<&&RawValue>, place| {
            find(
                a.map(|a| a.get()),
                b.map(|b| b.get()),
                place,
                depth + 1,
                ignore,
            )
        };
        let members = |json| serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok();
        let items = |json| serde_json::from_str::<Vec<&RawValue>>(json).ok();
        if let Some((a, b)) = members(recorded).zip(members(now)) {
            let dot = if place.is_empty() { "" } else { "." };
            let mut keys = a.keys().chain(b.keys().filter(|key| !a.contains_key(*key)));
            return keys
                .find_map(|key| inside(a.get(key), b.get(key), format!("{place}{dot}{key}")));
        }
        if let Some((a, b)) = items(recorded).zip(items(now)) {
            return (0..a.len().max(b.len()))
                .find_map(|index| inside(a.get(index), b.get(index), format!("{place}[{index}]")));
        }
        if canonical(recorded).is_ok_and(|recorded| canonical(now).is_ok_and(|now| now == recorded))
        {
            return None;
        }
    }
    let show = |json: Option<&str>| {
        json.map_or("nothing".into(), |json| {
            shorten(&minified(json), 200).into_owned()
        })
    };
    Some(Difference {
        place,
        recorded: show(recorded),
        now: show(now),
    })
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: recorded {}, now {}",
            self.place, self.recorded, self.now
        )
    }
}
