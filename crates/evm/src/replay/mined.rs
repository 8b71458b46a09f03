//! Comparing one mined transaction with its receipt, and diagnosing a difference.

use chaintape_history::{Header, Receipt, Transaction};
use revm::primitives::hardfork::SpecId;

use crate::{CallTree, ChainProfile, Divergence, ExecError, Execution, Rules, State};

/// Whether a replay matches its receipt.
pub(super) enum Comparison {
    Same(Execution),
    /// The first difference, with the execution unless the transaction was refused.
    Different(Divergence, Option<Execution>),
}

#[derive(Clone, Copy)]
pub(super) struct MinedTransaction<'a> {
    pub(super) profile: &'a dyn ChainProfile,
    pub(super) pair: &'a (Transaction, Receipt),
    pub(super) before: &'a dyn State,
}

impl Comparison {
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

impl MinedTransaction<'_> {
    fn under(
        self,
        rules: &Rules,
        wants_journal: &dyn Fn(&CallTree) -> bool,
    ) -> Result<Comparison, ExecError> {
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
                    None => Comparison::Same(execution),
                    Some(divergence) => Comparison::Different(divergence, Some(execution)),
                },
            ),
            Err(ExecError::Invalid(reason)) => {
                Ok(Comparison::Different(Divergence::refused(&reason), None))
            }
            Err(error) => Err(error),
        }
    }

    /// Executes the transaction and compares it with its receipt. If it hits a code size limit, it
    /// runs again without one, and those relaxed rules are returned too: a dev node may have no
    /// limit, and no header says so.
    pub(super) fn replay(
        self,
        rules: &Rules,
        wants_journal: &dyn Fn(&CallTree) -> bool,
    ) -> Result<(Comparison, Option<Rules>), ExecError> {
        let compared = self.under(rules, wants_journal)?;
        if compared.has_met_a_size_limit() {
            let mut unlimited = rules.clone();
            unlimited.cfg.limit_contract_code_size = Some(usize::MAX);
            unlimited.cfg.limit_contract_initcode_size = Some(usize::MAX);
            return Ok((self.under(&unlimited, wants_journal)?, Some(unlimited)));
        }
        Ok((compared, None))
    }

    /// The likely cause of a divergence. Another hard fork is suggested only if the transaction
    /// matches its receipt under that fork.
    pub(super) fn cause(self, header: &Header, rules: &Rules, divergence: &Divergence) -> String {
        let matches =
            |other: &Rules| matches!(self.replay(other, &|_| false), Ok((Comparison::Same(_), _)));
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
