//! Reading `expectRevert`.

use alloy_dyn_abi::{DynSolType, Specifier};
use alloy_json_abi::{Error, JsonAbi};
use chaintape_checks::Type;
use chaintape_core::text::{split_call, suggest};
use chaintape_document::{Content, Diagnostic, Node};

use super::fields::{arguments_in, valid_or_first_error};
use crate::{model::ExpectedRevert, read::operands::Reader};

impl Reader<'_> {
    /// Reads `true`, a message, `Name` or `Name(arguments)`. Returns `None` for `false`.
    pub(in crate::read) fn expected_revert(
        &self,
        node: &Node,
    ) -> Result<Option<ExpectedRevert>, Diagnostic> {
        if let Ok(is_expected) = node.truth() {
            return Ok(is_expected.then(|| ExpectedRevert {
                node: node.clone(),
                reason: None,
                errors: Vec::new(),
                is_optional: false,
            }));
        }
        let (reason, arguments) = match &node.content {
            Content::Map(entries) if let [(name, fields)] = &entries[..] => match name.text()? {
                text if text.contains('(') => {
                    return Err(name.error("give the arguments either here or as fields"));
                }
                text => (text, Some(fields.clone())),
            },
            _ => (node.text()?, arguments_in(node)?),
        };
        if self.variables.iter().any(|(name, _)| name == reason) {
            return Err(
                node.error("`expectRevert` takes `true`, a message or an error, not a variable")
            );
        }
        let name = split_call(reason).0;
        let panic = Error::parse("Panic(uint256)").ok();
        let named = self
            .scope
            .all_abis()
            .flat_map(JsonAbi::errors)
            .chain(&panic)
            .filter(|error| error.name == name);
        let errors = valid_or_first_error(named.map(|error| {
            let kinds = error
                .inputs
                .iter()
                .map(Specifier::resolve)
                .collect::<Result<_, _>>()
                .map_err(|cause| node.error(cause))?;
            let of = Type::of(&DynSolType::Tuple(kinds), &error.inputs);
            let fields = arguments
                .iter()
                .map(|given| self.fields("", &[], given, &of))
                .next()
                .transpose()?;
            Ok((error.clone(), fields.unwrap_or_default()))
        }))?;
        if errors.is_empty() && node.text().is_err() {
            let known = self.scope.all_abis().flat_map(|abi| abi.errors.keys());
            return Err(node.error(format_args!(
                "unknown error `{name}`{}",
                suggest(name, known)
            )));
        }
        Ok(Some(ExpectedRevert {
            node: node.clone(),
            reason: Some(reason.into()),
            errors,
            is_optional: false,
        }))
    }
}
