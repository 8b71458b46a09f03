//! One transaction against its receipt: under the rules that a dev node may have bent, and with the cause if it differs.

use chaintape_history::{Header, Receipt, Transaction};
use revm::primitives::hardfork::SpecId;

use crate::{CallTree, ChainProfile, Divergence, ExecError, Execution, Rules, State};

/// How a replay came out.
pub(super) enum Compared {
    Same(Execution),
    /// With the execution, unless the transaction was refused.
    Different(Divergence, Option<Execution>),
}

#[derive(Clone, Copy)]
pub(super) struct Mined<'a> {
    pub(super) profile: &'a dyn ChainProfile,
    pub(super) pair: &'a (Transaction, Receipt),
    pub(super) before: &'a dyn State,
}

impl Compared {
    fn has_met_a_size_limit(&self) -> bool {
        match self {
            Self::Same(_) => false,
            Self::Different(divergence, None) => divergence.actual.contains("size limit"),
            Self::Different(_, Some(execution)) => execution.calls.frames().iter().any(|frame| {
                frame
                    .error
                    .as_ref()
                    .is_some_and(|error| error.ends_with("SizeLimit"))
            }),
        }
    }
}

impl Mined<'_> {
    fn under(
        self,
        rules: &Rules,
        wants_journal: &dyn Fn(&CallTree) -> bool,
    ) -> Result<Compared, ExecError> {
        match Execution::of(
            self.profile,
            rules,
            self.before,
            &self.pair.0,
            wants_journal,
        ) {
            Ok(execution) => Ok(
                match self
                    .profile
                    .compare(rules, self.pair, &execution.result, self.before)?
                {
                    None => Compared::Same(execution),
                    Some(divergence) => Compared::Different(divergence, Some(execution)),
                },
            ),
            Err(ExecError::Invalid(reason)) => {
                Ok(Compared::Different(Divergence::refused(&reason), None))
            }
            Err(error) => Err(error),
        }
    }

    /// Runs it, and returns the rules too if it matches its receipt only under others. A dev node may have no limit on
    /// the size of code, and no header says so.
    pub(super) fn replay(
        self,
        rules: &Rules,
        wants_journal: &dyn Fn(&CallTree) -> bool,
    ) -> Result<(Compared, Option<Rules>), ExecError> {
        let compared = self.under(rules, wants_journal)?;
        if compared.has_met_a_size_limit() {
            let mut unlimited = rules.clone();
            unlimited.cfg.limit_contract_code_size = Some(usize::MAX);
            unlimited.cfg.limit_contract_initcode_size = Some(usize::MAX);
            return Ok((self.under(&unlimited, wants_journal)?, Some(unlimited)));
        }
        Ok((compared, None))
    }

    /// Why it differs from its receipt. Another fork is blamed only if the transaction matches under that one.
    pub(super) fn cause(self, header: &Header, rules: &Rules, divergence: &Divergence) -> String {
        let matches =
            |other: &Rules| matches!(self.replay(other, &|_| false), Ok((Compared::Same(_), _)));
        if let Some(other) = self
            .profile
            .other_rules(header, rules)
            .into_iter()
            .find(matches)
        {
            let name = other.fork.to_lowercase();
            return format!(
                "It ran as {}, and matches under {}: give --hardfork {name}",
                rules.fork, other.fork
            );
        }
        let cause = match &*divergence.field {
            "gasUsed" if self.pair.0.authorization_list.is_some() => {
                "The refund for an EIP-7702 authorization depends on whether its signer's account exists, and Anvil \
                 counts one that is empty"
            }
            "gasUsed" if rules.spec() < SpecId::SPURIOUS_DRAGON => {
                "Before Spurious Dragon gas depends on whether an empty account exists, which JSON-RPC does not tell"
            }
            _ => "The node may have given wrong state, or the chain may have rules of its own",
        };
        cause.into()
    }
}
