//! Reads a file of named checks, in YAML or JSON.

use std::{collections::HashSet, path::Path, sync::Arc};

use alloy_json_abi::JsonAbi;
use chaintape_contracts::parse_abi;
use chaintape_core::text::suggest;
use chaintape_document::{Content, Diagnostic, Node};

use crate::{Expression, ExpressionError, Scope, Type};

const MAX_CHECKS: usize = 10_000;
const MAX_CONTRACTS: usize = 1000;
const KEYS_OF_A_CHECK: [&str; 7] = [
    "name",
    "description",
    "target",
    "check",
    "during",
    "samples",
    "heldOutFailures",
];

/// A checks file whose structure has been read, and whose expressions are not yet parsed.
///
/// ```
/// use chaintape_checks::{ChecksFile, Scope};
///
/// let text = "checks:\n  - name: no mint\n    check: totalSupply() <= old(totalSupply())\n";
/// let source = chaintape_document::Source::new("checks.yaml", text.into());
/// let file = ChecksFile::read(&source.parse()?)?;
/// let scope = Scope { target: Some(Default::default()), ..Scope::default() };
/// assert_eq!(file.checks[0].parse(&scope, &[])?.name(), "no mint");
/// # Ok::<(), chaintape_document::Diagnostic>(())
/// ```
#[derive(Debug)]
pub struct ChecksFile {
    /// The contracts that the file names.
    pub contracts: Vec<NamedContract>,
    /// The file's checks, in order.
    pub checks: Vec<WrittenCheck>,
}

/// An entry under `contracts` in a checks file.
#[derive(Debug)]
pub struct NamedContract {
    /// The name that checks use for the contract.
    pub name: Node,
    /// The contract's address.
    pub address: Node,
    /// The paths or names of the contract's artifacts.
    pub abis: Vec<Node>,
}

/// One check in a checks file, before its expression is parsed.
#[derive(Debug)]
pub struct WrittenCheck {
    /// The names or addresses of the contracts that the check runs on. If empty, it runs on the
    /// run's targets.
    pub targets: Vec<Node>,
    /// The check's expression.
    pub body: Node,
    /// The check's trigger, if it is written as the expression's key.
    trigger: Option<Node>,
    name: Option<String>,
    description: Option<String>,
    common: Arc<Common>,
}

/// The settings that apply to all checks in a file.
#[derive(Debug, Default)]
struct Common {
    signatures: Option<JsonAbi>,
    is_optional: bool,
    skip_when: Option<Node>,
}

impl Common {
    fn read(root: &Node) -> Result<Self, Diagnostic> {
        let item = |node: &Node| {
            parse_abi(node.text()?).map_err(|_| {
                node.error(
                    "expected a signature, such as `function owner() view returns (address)`",
                )
            })
        };
        let items = root
            .items_of("abi")
            .iter()
            .map(item)
            .collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            signatures: (!items.is_empty())
                .then(|| items.into_iter().flat_map(JsonAbi::into_items).collect()),
            is_optional: root.get("optional").map_or(Ok(false), Node::truth)?,
            skip_when: root.get("skipWhen").cloned(),
        })
    }
}

fn is_trigger(key: &str) -> bool {
    key == "during" || key.starts_with("on ") || key.starts_with("during ")
}

fn one_line(node: &Node) -> Result<String, Diagnostic> {
    Ok(node
        .text()?
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" "))
}

impl ChecksFile {
    /// Reads the file at `path`.
    pub fn load(path: &Path) -> Result<Self, Diagnostic> {
        Self::read(&Node::load(path)?)
    }

    /// Reads a parsed document, which is either a whole checks file or just a list of checks.
    pub fn read(root: &Node) -> Result<Self, Diagnostic> {
        let entries = match root.content {
            Content::List(_) => root.items(),
            _ => root
                .only(&[
                    "$schema",
                    "version",
                    "description",
                    "contracts",
                    "target",
                    "abi",
                    "optional",
                    "skipWhen",
                    "checks",
                ])?
                .items_of("checks"),
        };
        if let Some(version) = root
            .get("version")
            .filter(|version| version.number() != Ok(1))
        {
            return Err(version.error("this chaintape reads version 1; upgrade it"));
        }
        let named = root.entries_of("contracts")?;
        if entries.len() > MAX_CHECKS || named.len() > MAX_CONTRACTS {
            return Err(root.error(format_args!(
                "a file has at most {MAX_CHECKS} checks and {MAX_CONTRACTS} contracts"
            )));
        }
        let contract = |(name, node): &(Node, Node)| {
            let address = if let Content::Map(_) = node.content {
                node.only(&["address", "abi"])?.need("address")?
            } else {
                node
            };
            Ok(NamedContract {
                name: name.clone(),
                address: address.clone(),
                abis: node.items_of("abi").into(),
            })
        };
        let mut checks = Vec::new();
        let mut names = HashSet::new();
        let common = Arc::new(Common::read(root)?);
        for entry in entries
            .iter()
            .filter(|entry| !matches!(entry.content, Content::Null))
        {
            let check = WrittenCheck {
                common: common.clone(),
                ..WrittenCheck::read(entry, root.items_of("target"))?
            };
            if let Some(name) = entry
                .get("name")
                .filter(|_| !names.insert(check.name.clone()))
            {
                return Err(name.error("another check has this name"));
            }
            checks.push(check);
        }
        if checks.is_empty() {
            return Err(root.error("there is no check here; list them under `checks`"));
        }
        Ok(Self {
            contracts: named
                .iter()
                .map(contract)
                .collect::<Result<_, Diagnostic>>()?,
            checks,
        })
    }
}

impl WrittenCheck {
    /// Creates a check without targets. `key` is its trigger if `is_trigger` is set, and otherwise
    /// its name.
    pub fn new(key: Option<&Node>, is_trigger: bool, body: &Node) -> Result<Self, Diagnostic> {
        let name = key.filter(|_| !is_trigger).map(one_line).transpose()?;
        Ok(Self {
            targets: Vec::new(),
            body: body.clone(),
            trigger: key.filter(|_| is_trigger).cloned(),
            name,
            description: None,
            common: Arc::default(),
        })
    }

    fn read(entry: &Node, targets: &[Node]) -> Result<Self, Diagnostic> {
        let Content::Map(keys) = &entry.content else {
            return Ok(Self {
                targets: targets.into(),
                ..Self::new(None, false, entry)?
            });
        };
        let mut body = None;
        for (key, value) in keys.iter() {
            let name = key.text()?;
            if name == "check" || is_trigger(name) {
                if body
                    .replace(Self::new(is_trigger(name).then_some(key), true, value)?)
                    .is_some()
                {
                    return Err(
                        key.error("this check has an expression already; start another with `-`")
                    );
                }
            } else if !KEYS_OF_A_CHECK.contains(&name) {
                let known = KEYS_OF_A_CHECK.into_iter().chain(["on FUNCTION"]);
                return Err(key.error(format_args!("unknown key `{name}`{}", suggest(name, known))));
            }
        }
        let body =
            body.ok_or_else(|| entry.error("this has no `check`, `during` or `on FUNCTION`"))?;
        if let Some(empty) = entry
            .entry("target")
            .filter(|target| target.items().is_empty())
        {
            return Err(empty.error("name a contract here, or leave out `target`"));
        }
        Ok(Self {
            targets: entry.get("target").map_or(targets, Node::items).into(),
            name: entry
                .get("name")
                .map(one_line)
                .transpose()?
                .filter(|name| !name.is_empty()),
            description: entry.get("description").map(one_line).transpose()?,
            ..body
        })
    }

    /// Parses the check's expression, and attaches its name and description. An error points into
    /// the file.
    pub fn parse(
        &self,
        scope: &Scope,
        variables: &[(String, Type)],
    ) -> Result<Expression, Diagnostic> {
        let start = self
            .trigger
            .as_ref()
            .map(|trigger| trigger.text().map(|text| format!("{text}: ")))
            .transpose()?;
        let start = start.unwrap_or_default();
        let Common {
            signatures,
            is_optional,
            skip_when,
        } = &*self.common;
        let declared = signatures.is_some().then(|| Scope {
            signatures: signatures.clone(),
            ..scope.clone()
        });
        let scope = declared.as_ref().unwrap_or(scope);
        let parse_skip_when = |node: &Node| {
            Expression::parse_with(node.text()?, scope, variables, Some(&Type::Bool))
                .map_err(|ExpressionError { span, message }| node.error_within(span, message))
        };
        let text = format!(
            "{start}{}",
            self.body.text()?.trim_end().replace(['\r', '\n'], " ")
        );
        let check = Expression::parse_check_with(&text, scope, variables).map_err(
            |ExpressionError { span, message }| match &self.trigger {
                Some(trigger) if span.start < start.len() => trigger.error_within(span, message),
                _ => self
                    .body
                    .error_within(span.start - start.len()..span.end - start.len(), message),
            },
        )?;
        let name = self
            .name
            .clone()
            .unwrap_or_else(|| text.split_whitespace().collect::<Vec<_>>().join(" "));
        Ok(check.named(name).described(
            self.description.clone(),
            *is_optional,
            skip_when.as_ref().map(parse_skip_when).transpose()?,
        ))
    }
}
