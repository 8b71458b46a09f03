//! Templates for rules about the assets that leave the contract and come into it.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Selector, U256};
use chaintape_checks::{Deployment, Token};

use super::{
    Sample,
    sample::Asset,
    validate::{Kind, Validator, rounded_up},
    vocabulary::Vocabulary,
};

const MAX_ASSETS: usize = 4;
/// The fewest amounts to learn a cap from. The next amount beats the largest of n with a chance of
/// one in n + 1, and beats it by [`MARGIN`] times far more rarely.
const MIN_AMOUNTS: usize = 20;
const MARGIN: f64 = 3.0;
/// A cap on the share of the balance that is above this would stop next to nothing.
const MAX_SHARE_PERCENT: f64 = 90.0;
/// A function gets its own cap only if that is this many times lower than the transaction's.
const WORTH_ITS_OWN_CAP: f64 = 5.0;

/// The assets that move most often.
pub(super) fn busiest(validator: &Validator<'_>) -> Vec<Asset> {
    let mut counts = BTreeMap::<_, usize>::new();
    validator
        .training
        .iter()
        .flat_map(|sample| &sample.flows)
        .for_each(|flow| *counts.entry(flow.asset).or_default() += 1);
    let mut assets = Vec::from_iter(
        counts
            .into_iter()
            .filter(|(_, count)| *count >= MIN_AMOUNTS),
    );
    assets.sort_by_key(|&(asset, count)| {
        (matches!(asset, Asset::Minted(_)), std::cmp::Reverse(count))
    });
    assets
        .into_iter()
        .take(MAX_ASSETS)
        .map(|(asset, _)| asset)
        .collect()
}

/// The words and expressions that rules use for one asset.
struct AssetText {
    symbol: String,
    decimals: u8,
    verb: &'static str,
    inflow: String,
    outflow: String,
}

impl AssetText {
    fn new(asset: Asset, token: Option<Deployment>) -> Self {
        let (symbol, decimals) = token.map_or((Some("ether".into()), Some(18)), |token| {
            (token.symbol, token.decimals)
        });
        let (subject, verb) = match asset {
            Asset::Ether => ("ether".into(), "leaves"),
            Asset::Token(token) => (token.to_string(), "leaves"),
            Asset::Minted(_) => ("this, address(0)".into(), "is minted"),
        };
        let symbol = symbol.unwrap_or_else(|| format!("of {}", asset.token().unwrap_or_default()));
        Self {
            symbol,
            decimals: decimals.unwrap_or(0),
            verb,
            inflow: format!("inflow({subject})"),
            outflow: format!("outflow({subject})"),
        }
    }

    fn loss(&self) -> String {
        format!("{} - {}", self.outflow, self.inflow)
    }

    fn at_most(&self, amount: U256) -> String {
        format!(
            "at most {} {}",
            Token {
                symbol: self.symbol.clone(),
                decimals: self.decimals
            }
            .amount(amount),
            self.verb
        )
    }
}

/// Proposes the rules about one asset.
pub(super) fn propose(
    validator: &mut Validator<'_>,
    vocabulary: &Vocabulary,
    asset: Asset,
    token: Option<Deployment>,
) {
    let words = AssetText::new(asset, token);
    let is_watched = vocabulary
        .quantities
        .iter()
        .any(|quantity| quantity.balance_of == Some(asset));
    // Unless the asset's balance is watched, the pass misses transfers that do not call the
    // contract, so the rules must not cover those.
    validator.needs_a_call = !is_watched && !matches!(asset, Asset::Minted(_));
    rules(validator, vocabulary, asset, &words);
    validator.needs_a_call = false;
    if is_watched {
        let AssetText { symbol, inflow, .. } = &words;
        validator.propose(
            (Kind::Donation, MIN_AMOUNTS),
            |sample| {
                sample
                    .flow(asset)
                    .filter(|flow| flow.goes_in)
                    .map(|_| sample.actions().next().is_some())
            },
            || {
                (
                    format!("{symbol} never comes in without a call"),
                    format!("{inflow} == 0 || count(calls) > 0"),
                )
            },
        );
    }
}

fn rules(validator: &mut Validator<'_>, vocabulary: &Vocabulary, asset: Asset, words: &AssetText) {
    caps(validator, vocabulary, asset, words);
    let AssetText {
        symbol,
        verb,
        inflow,
        outflow,
        ..
    } = words;
    let goes_out = |sample: &Sample| sample.flow(asset).is_some_and(|flow| flow.goes_out);

    // A function is a payer if the asset left during its call, or left in a transaction that called
    // no known payer.
    let mut payers = BTreeSet::<Selector>::new();
    for sample in validator.training.iter().filter(|sample| goes_out(sample)) {
        let paying = sample
            .actions()
            .filter(|call| call.losses.iter().any(|(own, _)| *own == asset));
        payers.extend(paying.map(|call| call.selector));
        if sample
            .actions()
            .all(|call| !payers.contains(&call.selector))
        {
            payers.extend(sample.actions().map(|call| call.selector));
        }
    }
    validator.propose(
        (Kind::Payers, MIN_AMOUNTS),
        |sample| {
            goes_out(sample).then(|| sample.actions().any(|call| payers.contains(&call.selector)))
        },
        || {
            let name = format!(
                "{symbol} {verb} only by {}",
                vocabulary.functions(&payers, "or")
            );
            (
                name,
                format!(
                    "{outflow} == 0 || any(calls, {})",
                    vocabulary.is_one_of(&payers)
                ),
            )
        },
    );
    if matches!(asset, Asset::Minted(_)) {
        return;
    }

    let comes_in = validator
        .training
        .iter()
        .filter_map(|sample| sample.flow(asset))
        .filter(|flow| flow.goes_in)
        .count();
    let is_one_way = |sample: &Sample, in_a_block: bool| {
        sample
            .flow(asset)
            .filter(|flow| flow.goes_out)
            .map(|flow| !(flow.goes_in || in_a_block && flow.has_entered))
    };
    let never_both = |span| format!("nobody pays {symbol} in and takes it out in one {span}");
    // A check knows only the logs of the block's earlier transactions, and ether transfers have
    // none.
    let in_a_block = asset != Asset::Ether
        && comes_in > 0
        && validator.propose(
            (Kind::RoundTrip, MIN_AMOUNTS),
            |sample| is_one_way(sample, true),
            || {
                (
                    never_both("block"),
                    format!("{outflow} == 0 || {inflow} + earlier({inflow}) == 0"),
                )
            },
        );
    if !in_a_block && comes_in > 0 {
        validator.propose(
            (Kind::RoundTrip, MIN_AMOUNTS),
            |sample| is_one_way(sample, false),
            || {
                (
                    never_both("transaction"),
                    format!("{outflow} == 0 || {inflow} == 0"),
                )
            },
        );
    }
}

/// Proposes caps on the loss in one transaction, on its share of the balance, and on the loss in
/// one call of each function.
fn caps(validator: &mut Validator<'_>, vocabulary: &Vocabulary, asset: Asset, words: &AssetText) {
    let loss = |sample: &Sample| {
        sample
            .flow(asset)
            .map(|flow| flow.loss)
            .filter(|&loss| loss > 0.0)
    };
    let (cap, text) = rounded_up(
        MARGIN
            * validator
                .training
                .iter()
                .filter_map(loss)
                .fold(0.0, f64::max),
    );
    let has_cap = validator.propose(
        (Kind::Cap, MIN_AMOUNTS),
        |sample| loss(sample).map(|loss| loss <= cap.into()),
        || {
            (
                format!("{} in one transaction", words.at_most(cap)),
                format!("{} <= {text}", words.loss()),
            )
        },
    );

    let share =
        |sample: &Sample| Some(100.0 * loss(sample)? / sample.flow(asset)?.balance.unwrap_or(0.0));
    // Early withdrawals take a large share of a young contract, so this margin is smaller.
    let percent = (2.0
        * validator
            .training
            .iter()
            .filter_map(share)
            .fold(0.0, f64::max))
    .ceil();
    if percent <= MAX_SHARE_PERCENT {
        let balance = asset
            .token()
            .map_or("address(this).balance".into(), |token| {
                format!("{token}.balanceOf(this)")
            });
        validator.propose(
            (Kind::Share, MIN_AMOUNTS),
            |sample| share(sample).map(|share| share <= percent),
            || {
                let name = format!(
                    "at most {percent}% of its {} leaves in one transaction",
                    words.symbol
                );
                (
                    name,
                    format!("100 * ({}) <= {percent} * old({balance})", words.loss()),
                )
            },
        );
    }

    let loss_in = |sample: &Sample, selector| {
        let losses = sample
            .actions()
            .filter(|call| call.selector == selector)
            .flat_map(|call| &call.losses);
        losses
            .filter(|(own, _)| *own == asset)
            .map(|(_, loss)| *loss)
            .reduce(f64::max)
    };
    let selectors = BTreeSet::from_iter(
        validator
            .training
            .iter()
            .flat_map(Sample::actions)
            .filter(|call| !call.losses.is_empty())
            .map(|call| call.selector),
    );
    for selector in selectors {
        let most = validator
            .training
            .iter()
            .filter_map(|sample| loss_in(sample, selector))
            .fold(0.0, f64::max);
        let (own_cap, text) = rounded_up(MARGIN * most);
        if !has_cap || WORTH_ITS_OWN_CAP * f64::from(own_cap) <= cap.into() {
            validator.propose(
                (Kind::FunctionCap, MIN_AMOUNTS),
                |sample| loss_in(sample, selector).map(|loss| loss <= own_cap.into()),
                || {
                    let name = format!(
                        "{} in one call of {}",
                        words.at_most(own_cap),
                        vocabulary.function(selector)
                    );
                    (
                        name,
                        format!(
                            "{} {} <= {text}",
                            vocabulary.trigger([&selector]),
                            words.loss()
                        ),
                    )
                },
            );
        }
    }
}
