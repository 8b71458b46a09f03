//! How a command ends.

use std::{fmt::Display, process::ExitCode};

use chaintape_backtest::Conclusion;
use chaintape_core::text::printable_lines;
use chaintape_vcr::CassetteError;
use console::style;

use crate::terminal;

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
    Passed(u8),
}

impl Exit {
    /// This, or the exit of what went wrong afterwards. A failure outranks that.
    pub(crate) fn after(self, mishap: Option<Self>) -> Self {
        mishap.filter(|_| self != Self::Failed).unwrap_or(self)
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
            Exit::Passed(code) => code,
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
    exit: Exit,
    message: String,
    help: Option<String>,
}

impl Problem {
    pub(crate) fn usage(message: impl Display) -> Self {
        Self { exit: Exit::Usage, message: message.to_string(), help: None }
    }

    pub(crate) fn incomplete(message: impl Display) -> Self {
        Self { exit: Exit::Incomplete, ..Self::usage(message) }
    }

    pub(crate) fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Reports what ended the whole command. With `--json`, exit 4 has a document too.
    pub(crate) fn report_as_result(self, is_json: bool) -> Exit {
        if is_json && self.exit == Exit::Incomplete {
            // The message on stderr and the exit code say it anyway.
            let _ = terminal::output_json_error(&self.message);
        }
        self.report()
    }

    pub(crate) fn report(self) -> Exit {
        terminal::note(format_args!(
            "{} {}",
            style("error:").for_stderr().red().bold(),
            printable_lines(&self.message)
        ));
        if let Some(help) = self.help {
            terminal::note(format_args!("{} {}", style(" help:").for_stderr().cyan(), printable_lines(&help)));
        }
        self.exit
    }
}

impl From<CassetteError> for Problem {
    fn from(error: CassetteError) -> Self {
        match error {
            CassetteError::Invalid { .. } => {
                Self::usage(error).with_help("check the path, restore the file, or record it again")
            }
            CassetteError::Missing(_) => Self::usage(error).with_help("check the path, or record it"),
            CassetteError::Unconfirmed { .. } => Self::incomplete(error),
            _ => Self::usage(error),
        }
    }
}
