//! Templates for rules about the contract's views, variables and balances.
//!
//! Quantities that always change alike carry the same information, so one of them stands for all in
//! the later templates.

use std::collections::BTreeSet;

use alloy_primitives::{Selector, U256, U512};

use super::{
    Sample,
    validate::{Kind, Validator, listed},
    vocabulary::{Quantity, Vocabulary},
};

/// The fewest changes to learn a relation from. Two unrelated quantities keep one through this many
/// about once in a million times.
const MIN_CHANGES: usize = 20;
const MIN_WRITES: usize = 5;
const MAX_CONSTANTS: usize = 8;
/// Sums are looked for among this many quantities, since the work grows with its cube.
const MAX_IN_SUMS: usize = 12;
const MARGIN: f64 = 3.0;
/// The tolerances that are suggested, in hundredths of a percent. A wider one would stop next to
/// nothing.
const TOLERANCES: [u32; 8] = [10, 50, 100, 200, 500, 1000, 2000, 3000];

/// A quantity, with its index in the vocabulary.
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

/// Proposes the rules about quantities.
pub(super) fn propose(validator: &mut Validator<'_>, vocabulary: &Vocabulary) {
    let readable = vocabulary
        .quantities
        .iter()
        .enumerate()
        .filter(|(place, _)| validator.is_always_there(*place));
    let counted = readable.map(|own| {
        (
            own,
            validator
                .training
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
        validator,
        those(&|own, changes| changes == 0 && own.balance_of.is_none()),
    );
    let mut moving = Vec::<Placed<'_>>::new();
    for own in those(&|own, changes| own.is_amount && changes >= MIN_CHANGES) {
        let is_twin = moving.iter().any(|&other| alike(validator, other, own));
        moving.extend((!is_twin).then_some(own));
    }
    sums(validator, &moving[..moving.len().min(MAX_IN_SUMS)]);
    for (index, &first) in moving.iter().enumerate() {
        for &second in &moving[index + 1..] {
            let _ = bounded(validator, first, second)
                || bounded(validator, second, first)
                || ratio(validator, first, second);
        }
        alone(validator, first);
    }
    for own in those(&|own, changes| own.balance_of.is_none() && changes >= MIN_WRITES) {
        writers(validator, vocabulary, own);
    }
}

/// Proposes that the quantities that have never changed stay as they are.
fn constants(validator: &mut Validator<'_>, mut all: Vec<Placed<'_>>) {
    let stay =
        |sample: &Sample, all: &[Placed<'_>]| Some(all.iter().all(|own| !changes(sample, own.0)));
    let rule_text = |all: &[Placed<'_>]| {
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
        validator
            .passes(0, |sample| stay(sample, &[own]), || rule_text(&[own]))
            .is_some()
    });
    all.sort_by_key(|(_, own)| own.is_amount);
    all.truncate(MAX_CONSTANTS);
    if !all.is_empty() {
        validator.propose(
            (Kind::Constant, MIN_CHANGES),
            |sample| stay(sample, &all),
            || rule_text(&all),
        );
    }
}

/// Proposes that two quantities are equal, or differ by a constant. Returns whether either rule is
/// kept.
fn alike(validator: &mut Validator<'_>, (i, first): Placed<'_>, (j, second): Placed<'_>) -> bool {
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
    validator.propose(kind, are_equal, || {
        (
            format!("{} equals {}", first.name(), second.name()),
            format!("{a} == {b}"),
        )
    }) || validator.propose(kind, keep_apart, || {
        (
            format!("{} and {} change alike", first.name(), second.name()),
            format!("{a} - {b} == old({a} - {b})"),
        )
    })
}

/// Proposes that the sum of two quantities is constant, or changes as a third does.
fn sums(validator: &mut Validator<'_>, all: &[Placed<'_>]) {
    let sum = |values: &[U256]| values.iter().map(|&value| U512::from(value)).sum::<U512>();
    for (index, &(i, first)) in all.iter().enumerate() {
        for &(j, second) in &all[index + 1..] {
            let names = format!("{} and {}", first.name(), second.name());
            let terms = format!("{} + {}", first.text(), second.text());
            validator.propose(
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
                validator.propose(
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

/// Proposes that `low` is at most `high`. Any large quantity is above a small one, so only
/// quantities that mostly change alike are compared.
fn bounded(validator: &mut Validator<'_>, (i, low): Placed<'_>, (j, high): Placed<'_>) -> bool {
    let steps = validator
        .training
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
        && validator.propose(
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
    validator: &mut Validator<'_>,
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
    let most = validator
        .training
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
    validator.propose(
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

/// Proposes that the ratio of two quantities, such as a share price, moves only one way or only a
/// little.
fn ratio(validator: &mut Validator<'_>, (i, first): Placed<'_>, (j, second): Placed<'_>) -> bool {
    let products = |sample: &Sample| {
        if_changed(sample, [i, j]).map(|[[old_a, old_b], [a, b]]| -> [U512; 2] {
            [old_a.widening_mul(b), a.widening_mul(old_b)]
        })
    };
    // Two counters have a steady ratio only because both are large.
    let falls = |place| {
        validator.training.iter().any(|sample| {
            sample
                .values(place)
                .is_some_and(|[before, after]| after < before)
        })
    };
    let together = validator
        .training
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
            validator.propose(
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
        validator,
        Kind::Ratio,
        |sample| Some(products(sample)?.map(f64::from)),
        &subject,
        &format!("{now}, {then}"),
    ) || is_monotonic
}

/// Proposes that one quantity moves only one way, or only a little.
fn alone(validator: &mut Validator<'_>, (place, own): Placed<'_>) {
    let values = |sample: &Sample| {
        sample
            .values(place)
            .filter(|[before, after]| before != after)
    };
    let text = own.text();
    for (verb, sign) in [("falls", ">="), ("rises", "<=")] {
        validator.propose(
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
    // A balance is already bounded by the rules about flows.
    if own.balance_of.is_none() {
        near(
            validator,
            Kind::BlockPlan,
            |sample| Some(values(sample)?.map(f64::from)),
            own.name(),
            &format!("{text}, old({text})"),
        );
    }
}

/// Proposes that a quantity changes only in transactions with a call of one function, or else from
/// one sender.
fn writers(validator: &mut Validator<'_>, vocabulary: &Vocabulary, (place, own): Placed<'_>) {
    fn common<T: Ord + Copy>(mut sets: impl Iterator<Item = BTreeSet<T>>) -> Option<T> {
        let first = sets.next()?;
        sets.try_fold(first, |all, next| {
            Some(&all & &next).filter(|both| !both.is_empty())
        })?
        .first()
        .copied()
    }
    let writes = || {
        validator
            .training
            .iter()
            .filter(|sample| changes(sample, place))
    };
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
    validator.propose(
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
