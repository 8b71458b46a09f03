//! Orders the flags in each command's help.
//!
//! The flags that most runs need come first, and `-h` shows only those. `--help` goes on with the
//! others, under the `help_heading` that each declares. Commands share their flags' definitions but
//! need different ones most, so the order is applied here.

use clap::{Arg, Command};

/// The flags that most runs of a command need, in order. A command that is not listed has few.
const FIRST_FLAGS: [(&str, &str); 13] = [
    (
        "test",
        "title mode list update-snapshots fail-fast retry junit",
    ),
    (
        "backtest",
        "target last from-block to-block check rpc-url cassette mode",
    ),
    ("repro", "tx out override rpc-url cassette mode"),
    (
        "suggest",
        "target last from-block to-block out rpc-url cassette mode",
    ),
    (
        "replay",
        "tx last from-block to-block trace rpc-url cassette mode",
    ),
    ("vcr record", "cassette upstream append port direct"),
    ("vcr check", "cassette upstream"),
    (
        "fetch",
        "address tx limit diverse provider rpc-url cassette mode",
    ),
    ("fork", "block fund port rpc-url cassette mode"),
    (
        "scenario",
        "bindings override seed from-tx rpc-url cassette mode",
    ),
    (
        "protocol range",
        "package match-test stages rpc-url cassette mode",
    ),
    (
        "protocol full",
        "package initial-block stop-block stages rpc-url cassette mode",
    ),
    ("report", "junit html markdown run-id backtest push"),
];

/// The headings of the other flags, with those that are seldom needed last.
const TOPICS: [&str; 15] = [
    "Selection",
    "Checks",
    "Assertions and properties",
    "Patches",
    "From a transaction",
    "Running",
    "Range",
    "ABIs",
    "Reports",
    "Snapshots and measures",
    "Source",
    "Following",
    "Many machines",
    "Provider",
    "Chain",
];

/// Orders the flags of the subcommands of `root`.
pub(crate) fn arrange(root: Command) -> Command {
    FIRST_FLAGS
        .iter()
        .fold(root, |root, (path, first)| arrange_at(root, path, first))
}

/// Orders the flags of the subcommand that `path` names, such as `vcr record`.
fn arrange_at(parent: Command, path: &str, first: &str) -> Command {
    let (name, rest) = path.split_once(' ').unwrap_or((path, ""));
    parent.mut_subcommands(|command| match rest {
        _ if command.get_name() != name => command,
        "" => arrange_flags(command, first),
        _ => arrange_at(command, rest, first),
    })
}

fn arrange_flags(mut command: Command, first: &str) -> Command {
    let place_among_first = |flag: &Arg| {
        first
            .split(' ')
            .position(|name| flag.get_long() == Some(name))
    };
    let topic_of = |flag: &Arg| {
        TOPICS
            .into_iter()
            .position(|topic| flag.get_help_heading() == Some(topic))
    };
    let mut flags: Vec<_> = command
        .get_arguments()
        .filter(|flag| !flag.is_positional())
        .map(|flag| {
            let rank = place_among_first(flag).map_or(Rank::Topic(topic_of(flag)), Rank::First);
            (rank, flag.get_id().clone())
        })
        .collect();
    flags.sort_by_key(|(rank, _)| *rank);

    // clap prints headings in the order of their flags, and `mut_arg` moves a flag to the end.
    let mut topics = Vec::new();
    for (order, (rank, id)) in flags.into_iter().enumerate() {
        command = command.mut_arg(id, |flag| match rank {
            Rank::First(_) => flag.display_order(order).help_heading(None),
            Rank::Topic(topic) => {
                topics.extend(topic.map(|index| TOPICS[index]));
                flag.display_order(order).hide_short_help(true)
            }
        });
    }
    topics.dedup();

    let examples = command.get_after_help().cloned().unwrap_or_default();
    command
        .after_help(format!(
            "More in --help: {}.\n\n{examples}",
            topics.join(", ")
        ))
        .after_long_help(examples)
}

/// The place of a flag in the help: its index among the first flags, or that of its topic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    First(usize),
    Topic(Option<usize>),
}

#[cfg(test)]
mod tests {
    use super::{FIRST_FLAGS, TOPICS};
    use crate::command_line;

    fn help(path: &str, flag: &str) -> String {
        let words = ["chaintape"]
            .into_iter()
            .chain(path.split(' '))
            .chain([flag]);
        command_line()
            .try_get_matches_from(words)
            .unwrap_err()
            .to_string()
    }

    /// Returns the long flags under `Options:`, without their dashes.
    fn options(help: &str) -> String {
        let section = help
            .lines()
            .skip_while(|line| *line != "Options:")
            .skip(1)
            .take_while(|line| line.is_empty() || line.starts_with(' '));
        // A long flag starts in the seventh column, and a description further right.
        let names = section.filter_map(|line| line.get(6..)?.strip_prefix("--")?.split(' ').next());
        names.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_flags_that_most_runs_need_come_first_and_the_rest_by_topic() {
        assert_eq!(
            options(&help("backtest", "--help")),
            "target last from-block to-block check rpc-url cassette mode help"
        );
        for (path, first) in FIRST_FLAGS {
            let short = help(path, "-h");
            let long = help(path, "--help");
            assert!(first.split(' ').count() <= 8, "{path}");
            assert_eq!(options(&short), format!("{first} help"), "{short}");
            assert_eq!(options(&long), format!("{first} help"), "{long}");
            assert!(short.lines().count() <= 36, "{short}");

            let headings: Vec<_> = long
                .lines()
                .skip_while(|line| *line != "Options:")
                .skip(1)
                .filter(|line| !line.starts_with(' '))
                .filter_map(|line| line.strip_suffix(':'))
                .take_while(|heading| *heading != "Common options")
                .collect();
            let in_order: Vec<_> = TOPICS
                .into_iter()
                .filter(|topic| headings.contains(topic))
                .collect();
            assert_eq!(headings, in_order, "{long}");

            for text in [short, long] {
                let (_, examples) = text.split_once("\nExample").unwrap();
                assert!((2..=3).contains(&examples.lines().count()), "{text}");
            }
        }
    }
}
