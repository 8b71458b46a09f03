//! Exit codes, and the errors that lead to them.

use std::{fmt::Display, process::ExitCode};

use chaintape_backtest::Conclusion;
use chaintape_core::Outcome;
use chaintape_history::UnresolvedRange;
use chaintape_runner::{SetupError, TestError};
use chaintape_vcr::CassetteError;

use crate::args::HOW_TO_RECORD;

pub(crate) const HELP: &str = "Exit codes:
  0  everything checked holds
  1  a check or test failed
  2  wrong usage, configuration or input file
  3  nothing was selected or nothing was checked
  4  could not complete: node unreachable, cassette miss, replay differs from the receipt";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Success,
    Failed,
    Usage,
    NothingChecked,
    Incomplete,
    /// The code of the user's own command.
    Child(u8),
}

impl Exit {
    /// Returns the exit code for the worst of these outcomes.
    pub(crate) fn of(outcomes: impl IntoIterator<Item = Outcome>) -> Self {
        match outcomes.into_iter().max() {
            None | Some(Outcome::Skipped | Outcome::NothingChecked) => Self::NothingChecked,
            Some(Outcome::Passed | Outcome::Flaky) => Self::Success,
            Some(Outcome::Error | Outcome::ReplayFailed) => Self::Incomplete,
            Some(Outcome::Invalid) => Self::Usage,
            Some(Outcome::Failed | Outcome::Broken) => Self::Failed,
        }
    }

    /// Combines this code with that of a later error. A failed check outranks the later error.
    pub(crate) fn after(self, late_error: Option<Self>) -> Self {
        late_error.filter(|_| self != Self::Failed).unwrap_or(self)
    }

    /// Reports the errors of a command's last steps, such as writing its result, and combines their
    /// codes as [`after`](Self::after) does.
    pub(crate) fn after_all(self, results: impl IntoIterator<Item = Result<(), Problem>>) -> Self {
        results.into_iter().fold(self, |exit, result| {
            exit.after(result.err().map(Problem::report))
        })
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Success => 0,
            Exit::Failed => 1,
            Exit::Usage => 2,
            Exit::NothingChecked => 3,
            Exit::Incomplete => 4,
            Exit::Child(code) => code,
        })
    }
}

impl From<Conclusion> for Exit {
    fn from(conclusion: Conclusion) -> Self {
        match conclusion {
            Conclusion::Holds => Self::Success,
            Conclusion::Failed => Self::Failed,
            Conclusion::NothingChecked => Self::NothingChecked,
            Conclusion::Incomplete => Self::Incomplete,
        }
    }
}

/// What stops a command before it has a result.
#[derive(Debug)]
pub(crate) struct Problem {
    pub(crate) exit: Exit,
    pub(crate) message: String,
    pub(crate) help: Option<String>,
}

impl Problem {
    pub(crate) fn usage(message: impl Display) -> Self {
        Self {
            exit: Exit::Usage,
            message: message.to_string(),
            help: None,
        }
    }

    pub(crate) fn incomplete(message: impl Display) -> Self {
        Self {
            exit: Exit::Incomplete,
            ..Self::usage(message)
        }
    }

    pub(crate) fn with_help(self, help: impl Into<String>) -> Self {
        Self {
            help: Some(help.into()),
            ..self
        }
    }
}

impl From<UnresolvedRange> for Problem {
    fn from(error: UnresolvedRange) -> Self {
        match &error {
            UnresolvedRange::History(cause) if cause.is_miss() => Self::incomplete(error)
                .with_help("give the range as it was recorded, or --from-block and --to-block in numbers, which `chaintape vcr show` has"),
            UnresolvedRange::History(_) => Self::incomplete(error),
            _ => Self::usage(error),
        }
    }
}

impl From<SetupError> for Problem {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Range(error) => error.into(),
            SetupError::Inspect(ref cause) if cause.is_miss => {
                Self::incomplete(error).with_help(HOW_TO_RECORD)
            }
            error => match TestError::from(error) {
                TestError::NothingChecked(message) => Self {
                    exit: Exit::NothingChecked,
                    ..Self::usage(message)
                },
                TestError::Incomplete(message) => Self::incomplete(message),
                error => Self::usage(error),
            },
        }
    }
}

impl From<CassetteError> for Problem {
    fn from(error: CassetteError) -> Self {
        match error {
            CassetteError::Invalid { .. } => {
                Self::usage(error).with_help("check the path, restore the file, or record it again")
            }
            CassetteError::Missing(_) => {
                Self::usage(error).with_help("check the path, or record it")
            }
            CassetteError::Unconfirmed { .. } => Self::incomplete(error),
            _ => Self::usage(error),
        }
    }
}
