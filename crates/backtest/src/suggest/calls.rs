//! Rules about who calls which functions, and how they are combined.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, Selector, U256, keccak256};
use chaintape_checks::Type;

use super::{
    Sample,
    trial::{Kind, Trial, listed},
    vocabulary::Vocabulary,
};

/// Below this, that something has never happened says little.
const MIN_TRANSACTIONS: usize = 20;
const MAX_CALLERS: usize = 3;
/// With so many calls for each caller, a function is not just unpopular.
const CALLS_FOR_EACH_CALLER: usize = 8;
const MIN_PRIVILEGED_CALLS: usize = 3;
const MAX_COMBINATIONS: usize = 8;
/// New combinations come about as often as there are ones that were seen only once (Good and Turing's estimate).
const TRANSACTIONS_FOR_EACH_RARITY: usize = 500;

/// Their standards open these to everyone, however few have used them so far.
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

/// How one function has been called.
#[derive(Default)]
struct Use {
    calls: usize,
    /// One more than may be named, at most.
    senders: BTreeSet<Address>,
}

pub(super) fn propose(trial: &mut Trial<'_>, vocabulary: &Vocabulary) {
    let mut uses = BTreeMap::<Selector, Use>::new();
    for call in trial.learnt.iter().flat_map(Sample::actions) {
        let own = uses.entry(call.selector).or_default();
        own.calls += 1;
        own.senders
            .extend((own.senders.len() <= MAX_CALLERS).then_some(call.sender));
    }
    let restricted = callers(trial, vocabulary, &uses);
    reentry(trial, vocabulary);
    combinations(trial, vocabulary);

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
            && trial
                .passes(0, |sample| lacks(sample, &alone), || never(&alone))
                .is_some()
    });
    if !unused.is_empty() {
        trial.propose(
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
        trial
            .passes(
                10 * MIN_TRANSACTIONS,
                |sample| is_direct(sample, &alone),
                || direct(&alone),
            )
            .is_some()
    });
    trial.propose(
        (Kind::Direct, 1),
        |sample| is_direct(sample, &by_accounts),
        || direct(&by_accounts),
    );
}

/// Whether each sender of these functions is one that may be. `None` if none of them is called.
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

/// Who may call a function.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Callers {
    /// Whoever this quantity names, such as `owner()`.
    Named(usize),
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

    fn wording(&self, selectors: &Selectors, vocabulary: &Vocabulary) -> (String, String) {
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

/// Returns the functions that have got a rule.
fn callers(
    trial: &mut Trial<'_>,
    vocabulary: &Vocabulary,
    uses: &BTreeMap<Selector, Use>,
) -> Selectors {
    let is_public = |selector| {
        uses.get(&selector)
            .is_some_and(|own| own.senders.len() > MAX_CALLERS)
    };
    let users = BTreeSet::from_iter(
        trial
            .learnt
            .iter()
            .flat_map(Sample::actions)
            .filter(|call| is_public(call.selector))
            .map(|call| call.sender),
    );
    let may_name = |place: &usize| {
        let own = &vocabulary.quantities[*place];
        (*own.expression.of_type() == Type::Address
            || (!own.is_amount && own.text().starts_with("call(")))
            && trial.is_always_there(*place)
    };
    let names: Vec<_> = (0..vocabulary.quantities.len()).filter(may_name).collect();
    let mut groups = BTreeMap::<_, Selectors>::new();
    for (&selector, Use { calls, senders }) in uses
        .iter()
        .filter(|(selector, _)| !is_for_everyone(**selector))
    {
        let alone = Selectors::from([selector]);
        let is_always = |who: &Callers| {
            trial
                .learnt
                .iter()
                .all(|sample| who.have(sample, &alone) != Some(false))
        };
        // Staff use nothing that the public does, so even their rare calls say whose a function is.
        let is_restricted = senders.len() <= MAX_CALLERS
            && (*calls >= CALLS_FOR_EACH_CALLER * senders.len() || senders.is_disjoint(&users));
        let who = names
            .iter()
            .map(|&place| Callers::Named(place))
            .find(is_always);
        if let Some(who) = who.or_else(|| is_restricted.then(|| Callers::Listed(senders.clone())))
            && trial
                .passes(
                    1,
                    |sample| who.have(sample, &alone),
                    || who.wording(&alone, vocabulary),
                )
                .is_some()
        {
            groups.entry(who).or_default().insert(selector);
        }
    }
    groups.retain(|who, selectors| {
        trial.propose(
            (Kind::Callers, MIN_PRIVILEGED_CALLS),
            |sample| who.have(sample, selectors),
            || who.wording(selectors, vocabulary),
        )
    });
    groups.into_values().flatten().collect()
}

fn reentry(trial: &mut Trial<'_>, vocabulary: &Vocabulary) {
    let nested = trial
        .learnt
        .iter()
        .flat_map(|sample| &sample.calls)
        .filter(|call| call.is_reentrant);
    let seen = Selectors::from_iter(nested.map(|call| call.selector));
    trial.propose(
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

fn combinations(trial: &mut Trial<'_>, vocabulary: &Vocabulary) {
    let set_of = |sample: &Sample| Selectors::from_iter(sample.actions().map(|call| call.selector));
    let count = |sample: &Sample| Some(sample.actions().count()).filter(|&calls| calls > 0);
    let mut seen = Vec::<Selectors>::new();
    for set in trial
        .learnt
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
    let wording = || {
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
        trial
            .learnt
            .iter()
            .filter(|sample| count(sample) > Some(1) && set_of(sample) == **set)
            .take(2)
            .count()
            == 1
    };
    let is_settled = seen.len() <= MAX_COMBINATIONS
        && seen.iter().filter(is_rare).count() * TRANSACTIONS_FOR_EACH_RARITY <= trial.learnt.len();
    let is_kept =
        is_settled && trial.propose((Kind::Combination, MIN_TRANSACTIONS), is_familiar, wording);
    if !is_kept || !seen.is_empty() {
        let most = 3 * trial.learnt.iter().filter_map(count).max().unwrap_or(1);
        trial.propose(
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
