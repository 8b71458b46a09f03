//! Templates for rules about who calls which functions, and how calls are combined.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, Selector, U256, keccak256};
use chaintape_checks::Type;

use super::{
    Sample,
    validate::{Kind, RuleText, Validator, listed},
    vocabulary::Vocabulary,
};

/// With fewer transactions than this, it says little that something has never happened.
const MIN_TRANSACTIONS: usize = 20;
const MAX_CALLERS: usize = 3;
/// A function with this many calls for each of its few callers is taken to be restricted, and not
/// just unpopular.
const CALLS_FOR_EACH_CALLER: usize = 8;
const MIN_PRIVILEGED_CALLS: usize = 3;
const MAX_COMBINATIONS: usize = 8;
/// A new combination turns up about as often as there are ones that were seen only once (the
/// Good-Turing estimate). So a rule needs this many transactions for each of those.
const TRANSACTIONS_FOR_EACH_RARITY: usize = 500;

/// The functions that their standards open to everyone, however few callers they have had.
const FOR_EVERYONE: [&str; 14] = [
    "transfer(address,uint256)",
    "transferFrom(address,address,uint256)",
    "approve(address,uint256)",
    "increaseAllowance(address,uint256)",
    "decreaseAllowance(address,uint256)",
    "permit(address,address,uint256,uint256,uint8,bytes32,bytes32)",
    "safeTransferFrom(address,address,uint256)",
    "safeTransferFrom(address,address,uint256,bytes)",
    "setApprovalForAll(address,bool)",
    "deposit(uint256,address)",
    "mint(uint256,address)",
    "withdraw(uint256,address,address)",
    "redeem(uint256,address,address)",
    "multicall(bytes[])",
];

fn is_for_everyone(selector: Selector) -> bool {
    FOR_EVERYONE
        .iter()
        .any(|signature| keccak256(signature).starts_with(&selector[..]))
}

type Selectors = BTreeSet<Selector>;

/// The calls of one function in the training samples.
#[derive(Default)]
struct Use {
    calls: usize,
    /// The distinct callers, up to one more than [`MAX_CALLERS`].
    senders: BTreeSet<Address>,
}

/// Proposes the rules about callers, re-entry, combinations and unused functions.
pub(super) fn propose(validator: &mut Validator<'_>, vocabulary: &Vocabulary) {
    let mut uses = BTreeMap::<Selector, Use>::new();
    for call in validator.training.iter().flat_map(Sample::actions) {
        let own = uses.entry(call.selector).or_default();
        own.calls += 1;
        own.senders
            .extend((own.senders.len() <= MAX_CALLERS).then_some(call.sender));
    }
    let restricted = callers(validator, vocabulary, &uses);
    reentry(validator, vocabulary);
    combinations(validator, vocabulary);

    let lacks = |sample: &Sample, selectors: &Selectors| {
        sample.actions().next().map(|_| {
            sample
                .actions()
                .all(|call| !selectors.contains(&call.selector))
        })
    };
    let never = |selectors: &Selectors| {
        (
            format!("nobody calls {}", vocabulary.functions(selectors, "or")),
            format!("!any(calls, {})", vocabulary.is_one_of(selectors)),
        )
    };
    let mut unused = vocabulary.actions.clone();
    unused.retain(|&selector| {
        let alone = Selectors::from([selector]);
        !uses.contains_key(&selector)
            && !is_for_everyone(selector)
            && validator
                .passes(0, |sample| lacks(sample, &alone), || never(&alone))
                .is_some()
    });
    if !unused.is_empty() {
        validator.propose(
            (Kind::NeverCalled, MIN_TRANSACTIONS),
            |sample| lacks(sample, &unused),
            || never(&unused),
        );
    }

    let is_direct = |sample: &Sample, selectors: &Selectors| {
        all_calls(sample, selectors, |sender| sender == sample.origin)
    };
    let direct = |selectors: &Selectors| {
        let name = format!(
            "no contract calls {}",
            vocabulary.functions(selectors, "or")
        );
        (
            name,
            format!("{} msg.sender == tx.origin", vocabulary.trigger(selectors)),
        )
    };
    let mut by_accounts = Selectors::from_iter(
        uses.into_keys()
            .filter(|selector| !restricted.contains(selector)),
    );
    by_accounts.retain(|&selector| {
        let alone = Selectors::from([selector]);
        validator
            .passes(
                10 * MIN_TRANSACTIONS,
                |sample| is_direct(sample, &alone),
                || direct(&alone),
            )
            .is_some()
    });
    validator.propose(
        (Kind::Direct, 1),
        |sample| is_direct(sample, &by_accounts),
        || direct(&by_accounts),
    );
}

/// Whether `may` accepts the sender of every call to these functions. `None` if none of them is
/// called.
fn all_calls(
    sample: &Sample,
    selectors: &Selectors,
    may: impl Fn(Address) -> bool,
) -> Option<bool> {
    let calls = sample
        .actions()
        .filter(|call| selectors.contains(&call.selector));
    calls
        .map(|call| may(call.sender))
        .reduce(|all, next| all && next)
}

/// The accounts that may call a function.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Callers {
    /// The account that the quantity at this index names, such as `owner()`.
    Named(usize),
    /// A fixed set of accounts.
    Listed(BTreeSet<Address>),
}

impl Callers {
    fn have(&self, sample: &Sample, selectors: &Selectors) -> Option<bool> {
        all_calls(sample, selectors, |sender| match self {
            Self::Named(quantity) => {
                sample.before[*quantity] == Some(U256::from_be_slice(&sender[..]))
            }
            Self::Listed(senders) => senders.contains(&sender),
        })
    }

    fn rule_text(&self, selectors: &Selectors, vocabulary: &Vocabulary) -> RuleText {
        let (who, test) = match self {
            Self::Named(place) => {
                let quantity = &vocabulary.quantities[*place];
                (
                    quantity.name().to_owned(),
                    format!("msg.sender == old({})", quantity.text()),
                )
            }
            Self::Listed(senders) => {
                let short = senders.iter().map(|sender| format!("{sender:#}"));
                let all: Vec<_> = senders.iter().map(Address::to_string).collect();
                (
                    listed(short, "or"),
                    format!("msg.sender in [{}]", all.join(", ")),
                )
            }
        };
        (
            format!("only {who} calls {}", vocabulary.functions(selectors, "or")),
            format!("{} {test}", vocabulary.trigger(selectors)),
        )
    }
}

/// Proposes that only certain accounts call a function. Returns the functions that got such a rule.
fn callers(
    validator: &mut Validator<'_>,
    vocabulary: &Vocabulary,
    uses: &BTreeMap<Selector, Use>,
) -> Selectors {
    let is_public = |selector| {
        uses.get(&selector)
            .is_some_and(|own| own.senders.len() > MAX_CALLERS)
    };
    let users = BTreeSet::from_iter(
        validator
            .training
            .iter()
            .flat_map(Sample::actions)
            .filter(|call| is_public(call.selector))
            .map(|call| call.sender),
    );
    let may_name = |place: &usize| {
        let own = &vocabulary.quantities[*place];
        (*own.expression.of_type() == Type::Address
            || (!own.is_amount && own.text().starts_with("call(")))
            && validator.is_always_there(*place)
    };
    let names: Vec<_> = (0..vocabulary.quantities.len()).filter(may_name).collect();
    let mut groups = BTreeMap::<_, Selectors>::new();
    for (&selector, Use { calls, senders }) in uses
        .iter()
        .filter(|(selector, _)| !is_for_everyone(**selector))
    {
        let alone = Selectors::from([selector]);
        let is_always = |who: &Callers| {
            validator
                .training
                .iter()
                .all(|sample| who.have(sample, &alone) != Some(false))
        };
        // Accounts that never call a public function are likely to be operators, so even a few
        // calls from them mark a function as restricted.
        let is_restricted = senders.len() <= MAX_CALLERS
            && (*calls >= CALLS_FOR_EACH_CALLER * senders.len() || senders.is_disjoint(&users));
        let who = names
            .iter()
            .map(|&place| Callers::Named(place))
            .find(is_always);
        if let Some(who) = who.or_else(|| is_restricted.then(|| Callers::Listed(senders.clone())))
            && validator
                .passes(
                    1,
                    |sample| who.have(sample, &alone),
                    || who.rule_text(&alone, vocabulary),
                )
                .is_some()
        {
            groups.entry(who).or_default().insert(selector);
        }
    }
    groups.retain(|who, selectors| {
        validator.propose(
            (Kind::Callers, MIN_PRIVILEGED_CALLS),
            |sample| who.have(sample, selectors),
            || who.rule_text(selectors, vocabulary),
        )
    });
    groups.into_values().flatten().collect()
}

/// Proposes that the contract is re-entered only through the functions that have been re-entered so
/// far.
fn reentry(validator: &mut Validator<'_>, vocabulary: &Vocabulary) {
    let nested = validator
        .training
        .iter()
        .flat_map(|sample| &sample.calls)
        .filter(|call| call.is_reentrant);
    let seen = Selectors::from_iter(nested.map(|call| call.selector));
    validator.propose(
        (Kind::Reentry, MIN_TRANSACTIONS),
        |sample| {
            sample
                .calls
                .iter()
                .map(|call| !call.is_reentrant || seen.contains(&call.selector))
                .reduce(|all, next| all && next)
        },
        || match seen.is_empty() {
            true => (
                "it is never re-entered, not even to be read".into(),
                "during: !msg.reentrant".into(),
            ),
            false => (
                format!(
                    "it is re-entered only by {}",
                    vocabulary.functions(&seen, "or")
                ),
                format!("during: !msg.reentrant || {}", vocabulary.is_one_of(&seen)),
            ),
        },
    );
}

/// Proposes that a transaction combines only functions that have been combined before, and a cap on
/// its number of calls.
fn combinations(validator: &mut Validator<'_>, vocabulary: &Vocabulary) {
    let set_of = |sample: &Sample| Selectors::from_iter(sample.actions().map(|call| call.selector));
    let count = |sample: &Sample| Some(sample.actions().count()).filter(|&calls| calls > 0);
    let mut seen = Vec::<Selectors>::new();
    for set in validator
        .training
        .iter()
        .filter(|sample| count(sample) > Some(1))
        .map(set_of)
    {
        if seen.len() <= 4 * MAX_COMBINATIONS && !seen.iter().any(|known| set.is_subset(known)) {
            seen.retain(|known| !known.is_subset(&set));
            seen.push(set);
        }
    }
    let is_familiar = |sample: &Sample| {
        count(sample)
            .map(|calls| calls == 1 || seen.iter().any(|known| set_of(sample).is_subset(known)))
    };
    let rule_text = || {
        let name = if seen.is_empty() {
            "a transaction calls it only once"
        } else {
            "a transaction combines only functions that have been combined before"
        };
        let ways = seen
            .iter()
            .map(|set| format!(" || all(calls, {})", vocabulary.is_one_of(set)));
        (
            name.into(),
            format!("count(calls) <= 1{}", String::from_iter(ways)),
        )
    };
    let is_rare = |set: &&Selectors| {
        validator
            .training
            .iter()
            .filter(|sample| count(sample) > Some(1) && set_of(sample) == **set)
            .take(2)
            .count()
            == 1
    };
    let is_settled = seen.len() <= MAX_COMBINATIONS
        && seen.iter().filter(is_rare).count() * TRANSACTIONS_FOR_EACH_RARITY
            <= validator.training.len();
    let is_kept = is_settled
        && validator.propose(
            (Kind::Combination, MIN_TRANSACTIONS),
            is_familiar,
            rule_text,
        );
    if !is_kept || !seen.is_empty() {
        let most = 3 * validator
            .training
            .iter()
            .filter_map(count)
            .max()
            .unwrap_or(1);
        validator.propose(
            (Kind::CallCount, MIN_TRANSACTIONS),
            |sample| count(sample).map(|calls| calls <= most),
            || {
                (
                    format!("a transaction calls it at most {most} times"),
                    format!("count(calls) <= {most}"),
                )
            },
        );
    }
}
