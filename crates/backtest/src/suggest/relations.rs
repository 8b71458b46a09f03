//! Rules about the contract's views, variables and balances.
//!
//! Quantities that always change alike say the same, so one of them stands for all in the later templates.

use std::collections::BTreeSet;

use alloy_primitives::{Selector, U256, U512};

use super::{
    Sample,
    trial::{Kind, Trial, listed},
    vocabulary::{Quantity, Vocabulary},
};

/// A relation between two unrelated quantities survives so many changes about once in a million times.
const MIN_CHANGES: usize = 20;
const MIN_WRITES: usize = 5;
const MAX_CONSTANTS: usize = 8;
/// Sums of three are looked for among so many quantities.
const MAX_IN_SUMS: usize = 12;
const MARGIN: f64 = 3.0;
/// The tolerances that are suggested, in hundredths of a percent. A wider one would stop next to nothing.
const TOLERANCES: [u32; 8] = [10, 50, 100, 200, 500, 1000, 2000, 3000];

/// A quantity's place, with how it is spoken of.
type Placed<'a> = (usize, &'a Quantity);

fn changes(sample: &Sample, place: usize) -> bool {
    sample
        .values(place)
        .is_some_and(|[before, after]| before != after)
}

/// The values of these quantities before and after, if any of them changes.
fn if_changed<const N: usize>(sample: &Sample, places: [usize; N]) -> Option<[[U256; N]; 2]> {
    let is_known = places.iter().all(|&place| sample.values(place).is_some());
    (is_known && places.iter().any(|&place| changes(sample, place))).then(|| {
        [&sample.before, &sample.after]
            .map(|values| places.map(|place| values[place].unwrap_or_default()))
    })
}

pub(super) fn propose(trial: &mut Trial<'_>, vocabulary: &Vocabulary) {
    let readable = vocabulary
        .quantities
        .iter()
        .enumerate()
        .filter(|(place, _)| trial.is_always_there(*place));
    let counted = readable.map(|own| {
        (
            own,
            trial
                .learnt
                .iter()
                .filter(|sample| changes(sample, own.0))
                .count(),
        )
    });
    let counted: Vec<_> = counted.collect();
    let those = |is_meant: &dyn Fn(&Quantity, usize) -> bool| {
        Vec::from_iter(
            counted
                .iter()
                .filter(|((_, own), changes)| is_meant(own, *changes))
                .map(|(own, _)| *own),
        )
    };
    constants(
        trial,
        those(&|own, changes| changes == 0 && own.balance_of.is_none()),
    );
    let mut moving = Vec::<Placed<'_>>::new();
    for own in those(&|own, changes| own.is_amount && changes >= MIN_CHANGES) {
        let is_twin = moving.iter().any(|&other| alike(trial, other, own));
        moving.extend((!is_twin).then_some(own));
    }
    sums(trial, &moving[..moving.len().min(MAX_IN_SUMS)]);
    for (index, &first) in moving.iter().enumerate() {
        for &second in &moving[index + 1..] {
            let _ = bounded(trial, first, second)
                || bounded(trial, second, first)
                || ratio(trial, first, second);
        }
        alone(trial, first);
    }
    for own in those(&|own, changes| own.balance_of.is_none() && changes >= MIN_WRITES) {
        writers(trial, vocabulary, own);
    }
}

fn constants(trial: &mut Trial<'_>, mut all: Vec<Placed<'_>>) {
    let stay =
        |sample: &Sample, all: &[Placed<'_>]| Some(all.iter().all(|own| !changes(sample, own.0)));
    let wording = |all: &[Placed<'_>]| {
        let name = listed(all.iter().map(|(_, own)| own.name().into()), "and");
        let each: Vec<_> = all.iter().map(|(_, own)| own.stays()).collect();
        (
            format!(
                "{name} never {}",
                if all.len() == 1 { "changes" } else { "change" }
            ),
            each.join(" && "),
        )
    };
    all.retain(|&own| {
        trial
            .passes(0, |sample| stay(sample, &[own]), || wording(&[own]))
            .is_some()
    });
    all.sort_by_key(|(_, own)| own.is_amount);
    all.truncate(MAX_CONSTANTS);
    if !all.is_empty() {
        trial.propose(
            (Kind::Constant, MIN_CHANGES),
            |sample| stay(sample, &all),
            || wording(&all),
        );
    }
}

/// Whether the two are equal, or differ by a constant.
fn alike(trial: &mut Trial<'_>, (i, first): Placed<'_>, (j, second): Placed<'_>) -> bool {
    let a = first.text();
    let b = second.text();
    let kind = (Kind::Conserved, MIN_CHANGES);
    let are_equal = |sample: &Sample| {
        (sample.after[i] != sample.after[j] || changes(sample, i))
            .then(|| sample.after[i] == sample.after[j])
    };
    let keep_apart = |sample: &Sample| {
        if_changed(sample, [i, j]).map(|[[old_a, old_b], [a, b]]| {
            U512::from(a) + U512::from(old_b) == U512::from(b) + U512::from(old_a)
        })
    };
    trial.propose(kind, are_equal, || {
        (
            format!("{} equals {}", first.name(), second.name()),
            format!("{a} == {b}"),
        )
    }) || trial.propose(kind, keep_apart, || {
        (
            format!("{} and {} change alike", first.name(), second.name()),
            format!("{a} - {b} == old({a} - {b})"),
        )
    })
}

fn sums(trial: &mut Trial<'_>, all: &[Placed<'_>]) {
    let sum = |values: &[U256]| values.iter().map(|&value| U512::from(value)).sum::<U512>();
    for (index, &(i, first)) in all.iter().enumerate() {
        for &(j, second) in &all[index + 1..] {
            let names = format!("{} and {}", first.name(), second.name());
            let terms = format!("{} + {}", first.text(), second.text());
            trial.propose(
                (Kind::Conserved, MIN_CHANGES),
                |sample| {
                    if_changed(sample, [i, j]).map(|[before, after]| sum(&before) == sum(&after))
                },
                || {
                    (
                        format!("the sum of {names} never changes"),
                        format!("{terms} == old({terms})"),
                    )
                },
            );
            for &(k, whole) in all.iter().filter(|(k, _)| ![i, j].contains(k)) {
                let gap = format!("{} - ({terms})", whole.text());
                trial.propose(
                    (Kind::Conserved, MIN_CHANGES),
                    |sample| {
                        let [[old_a, old_b, old_whole], [a, b, whole]] =
                            if_changed(sample, [i, j, k])?;
                        Some(sum(&[a, b, old_whole]) == sum(&[old_a, old_b, whole]))
                    },
                    || {
                        (
                            format!("{} changes as {names} do together", whole.name()),
                            format!("{gap} == old({gap})"),
                        )
                    },
                );
            }
        }
    }
}

/// Any large quantity is above a small one, so only those are compared that mostly change alike.
fn bounded(trial: &mut Trial<'_>, (i, low): Placed<'_>, (j, high): Placed<'_>) -> bool {
    let steps = trial
        .learnt
        .iter()
        .filter(|sample| changes(sample, i))
        .filter_map(|sample| if_changed(sample, [i, j]))
        .take(1000);
    let (alike, all) = steps.fold((0, 0), |(alike, all), [[old_a, old_b], [a, b]]| {
        (
            alike + usize::from(a.wrapping_sub(old_a) == b.wrapping_sub(old_b)),
            all + 1,
        )
    });
    2 * alike > all
        && trial.propose(
            (Kind::Conserved, MIN_CHANGES),
            |sample| {
                (sample.after[i] > sample.after[j] || changes(sample, i) || changes(sample, j))
                    .then(|| sample.after[i] <= sample.after[j])
            },
            || {
                (
                    format!("{} is at most {}", low.name(), high.name()),
                    format!("{} <= {}", low.text(), high.text()),
                )
            },
        )
}

/// Proposes that the second number of each pair is near the first.
fn near(
    trial: &mut Trial<'_>,
    kind: Kind,
    pair: impl Fn(&Sample) -> Option<[f64; 2]>,
    subject: &str,
    operands: &str,
) -> bool {
    let step = |sample: &Sample| {
        pair(sample).map(|[before, after]| {
            if before == after {
                0.0
            } else {
                10_000.0 * (after - before).abs() / before
            }
        })
    };
    let widest = f64::from(TOLERANCES[TOLERANCES.len() - 1]) / MARGIN;
    let most = trial
        .learnt
        .iter()
        .filter_map(step)
        .try_fold(0.0, |most, step| (step <= widest).then(|| step.max(most)));
    let Some(tolerance) = most.and_then(|most| {
        TOLERANCES
            .into_iter()
            .map(f64::from)
            .find(|&own| own >= MARGIN * most)
    }) else {
        return false;
    };
    let percent = tolerance / 100.0;
    trial.propose(
        (kind, MIN_CHANGES),
        |sample| step(sample).map(|step| step <= tolerance),
        || {
            (
                format!("{subject} moves by at most {percent}% in one transaction"),
                format!("approx({operands}, {percent}%)"),
            )
        },
    )
}

fn ratio(trial: &mut Trial<'_>, (i, first): Placed<'_>, (j, second): Placed<'_>) -> bool {
    let products = |sample: &Sample| {
        if_changed(sample, [i, j]).map(|[[old_a, old_b], [a, b]]| -> [U512; 2] {
            [old_a.widening_mul(b), a.widening_mul(old_b)]
        })
    };
    // Two counters have a steady ratio only because both are large.
    let falls = |place| {
        trial.learnt.iter().any(|sample| {
            sample
                .values(place)
                .is_some_and(|[before, after]| after < before)
        })
    };
    let together = trial
        .learnt
        .iter()
        .filter(|sample| changes(sample, i) && changes(sample, j))
        .take(MIN_CHANGES)
        .count();
    if together < MIN_CHANGES || !falls(i) || !falls(j) {
        return false;
    }
    let a = first.text();
    let b = second.text();
    let subject = format!("the ratio of {} to {}", first.name(), second.name());
    let now = format!("{a} * old({b})");
    let then = format!("old({a}) * {b}");
    let is_monotonic = [("falls", ">="), ("rises", "<=")]
        .into_iter()
        .any(|(verb, sign)| {
            trial.propose(
                (Kind::Ratio, MIN_CHANGES),
                |sample| {
                    products(sample)
                        .map(|[then, now]| now == then || (now > then) == (sign == ">="))
                },
                || {
                    (
                        format!("{subject} never {verb}"),
                        format!("{now} {sign} {then}"),
                    )
                },
            )
        });
    near(
        trial,
        Kind::Ratio,
        |sample| Some(products(sample)?.map(f64::from)),
        &subject,
        &format!("{now}, {then}"),
    ) || is_monotonic
}

fn alone(trial: &mut Trial<'_>, (place, own): Placed<'_>) {
    let values = |sample: &Sample| {
        sample
            .values(place)
            .filter(|[before, after]| before != after)
    };
    let text = own.text();
    for (verb, sign) in [("falls", ">="), ("rises", "<=")] {
        trial.propose(
            (Kind::Monotonic, MIN_CHANGES),
            |sample| values(sample).map(|[before, after]| (after > before) == (sign == ">=")),
            || {
                (
                    format!("{} never {verb}", own.name()),
                    format!("{text} {sign} old({text})"),
                )
            },
        );
    }
    // A balance has its cap and its share.
    if own.balance_of.is_none() {
        near(
            trial,
            Kind::Step,
            |sample| Some(values(sample)?.map(f64::from)),
            own.name(),
            &format!("{text}, old({text})"),
        );
    }
}

/// The function or else the sender that has been there whenever a quantity has changed.
fn writers(trial: &mut Trial<'_>, vocabulary: &Vocabulary, (place, own): Placed<'_>) {
    fn common<T: Ord + Copy>(mut sets: impl Iterator<Item = BTreeSet<T>>) -> Option<T> {
        let first = sets.next()?;
        sets.try_fold(first, |all, next| {
            Some(&all & &next).filter(|both| !both.is_empty())
        })?
        .first()
        .copied()
    }
    let writes = || trial.learnt.iter().filter(|sample| changes(sample, place));
    let kind = (Kind::Writers, MIN_WRITES);
    let function = common(writes().map(|sample| {
        sample
            .actions()
            .map(|call| call.selector)
            .collect::<BTreeSet<Selector>>()
    }));
    let sender = common(writes().map(|sample| sample.actions().map(|call| call.sender).collect()));
    let (who, test) = match (function, sender) {
        (Some(function), _) => (
            vocabulary.function(function),
            vocabulary.is_one_of([&function]),
        ),
        (None, Some(sender)) => (format!("{sender:#}"), format!("msg.sender == {sender}")),
        (None, None) => return,
    };
    trial.propose(
        kind,
        |sample| {
            let is_there = || {
                sample.actions().any(|call| {
                    function.map_or(sender == Some(call.sender), |own| own == call.selector)
                })
            };
            changes(sample, place).then(is_there)
        },
        || {
            (
                format!("only {who} changes {}", own.name()),
                format!("{} || any(calls, {test})", own.stays()),
            )
        },
    );
}
