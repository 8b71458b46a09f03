//! From a backtest's settings to its configuration: reading the files that they name, and parsing the checks.

use std::{collections::HashMap, path::Path};

use alloy_primitives::Address;
use chaintape_backtest::{BacktestConfig, NewCode, Overrides};
use chaintape_checks::{AssertionConfig, ChecksFile, DEFAULT_GAS_LIMIT, Expression, Scope, load_project};
use chaintape_contracts::{Artifact, Interface, Library, load_abis, locate_artifact, split_address};
use chaintape_core::{Span, fs::folder_of, parse_address, text::suggest};
use chaintape_document::{Diagnostic, Node};
use chaintape_history::{BlockRange, History, UnresolvedRange};

use super::BacktestSettings;
use crate::inputs::digest;

type Error = Box<dyn std::error::Error + Send + Sync>;

/// Gas is all that bounds an assertion's time and memory.
const MAX_GAS_LIMIT: u64 = 10_000_000_000;

/// A backtest that lacks only the numbers of its blocks.
#[derive(Debug, Clone)]
pub struct LoadedBacktest {
    config: BacktestConfig,
    /// Its range, as it was written.
    pub range: BlockRange,
    /// Every ABI that it was given.
    pub abis: Vec<(Option<Address>, Interface)>,
}

impl LoadedBacktest {
    /// Its configuration for these blocks.
    pub fn over(&self, span: Span) -> BacktestConfig {
        BacktestConfig { span, ..self.config.clone() }
    }

    /// Its configuration for its own range. If that `is_split` over jobs, it must mean the same blocks to each.
    pub async fn resolve(&self, history: &History, is_split: bool) -> Result<BacktestConfig, UnresolvedRange> {
        let resolved = self.range.resolve(history, &self.config.contracts(), self.config.options.chain_id).await?;
        match resolved.span {
            Span::Blocks(blocks) if is_split && resolved.is_moving => Err(UnresolvedRange::Absent(format!(
                "a range that moves with the chain cannot be split, as each job would see another; it is blocks {} to {} now, so give every job those numbers",
                blocks.start(),
                blocks.end()
            ))),
            span => Ok(self.over(span)),
        }
    }

    /// The same for two backtests that ask the same of a transaction.
    pub fn digest(&self) -> String {
        let BacktestConfig { target, assertions, checks, watches, calls_only, allow_unexercised, options, .. } =
            &self.config;
        let assertions =
            assertions.iter().map(|(adopter, own)| (adopter, &own.creation_code, &own.selector, own.gas_limit));
        let expressions = |all: &[Expression]| {
            Vec::from_iter(all.iter().map(|own| format!("{:?}", (own.name(), own.text(), own.contract()))))
        };
        let flags = (calls_only, allow_unexercised, options.hardfork.map(|fork| fork.to_string()));
        digest(format!("{:?}", (target, Vec::from_iter(assertions), expressions(checks), expressions(watches), flags)))
    }
}

/// An expression for each of the targets, each with its target in its name if there are several.
fn for_each_target(
    targets: &[Address],
    scope: &Scope,
    parse: impl Fn(&Scope) -> Result<Expression, Diagnostic>,
) -> Result<Vec<Expression>, Diagnostic> {
    let mut scope = scope.clone();
    if targets.is_empty() {
        return Ok(vec![parse(&scope)?]);
    }
    let mut all = Vec::<Expression>::new();
    for &target in targets {
        scope.target = Some(target);
        let parsed = parse(&scope)?;
        // Its trigger may name its contract.
        all.extend(all.iter().all(|known| known.contract() != parsed.contract()).then_some(parsed));
    }
    let is_one = all.len() == 1;
    let name = |own: Expression| match own.contract().filter(|_| !is_one) {
        Some(contract) => own.clone().named(format!("{} on {contract:#x}", own.name())),
        None => own,
    };
    Ok(all.into_iter().map(name).collect())
}

/// `Name(1, 2)` as its name and its arguments.
fn split_arguments(text: &str) -> (&str, Option<&str>) {
    let (name, arguments) = text.split_at(text.find('(').filter(|_| text.ends_with(')')).unwrap_or(text.len()));
    (name.trim_end(), Some(arguments).filter(|text| !text.is_empty()))
}

impl BacktestSettings {
    /// Reads the files, relative to `folder`, and checks the expressions.
    pub fn load(&self, folder: &Path) -> Result<LoadedBacktest, Error> {
        let range = self.range()?;
        if self.gas_limit > Some(MAX_GAS_LIMIT) {
            return Err(format!("the gas limit is too high; the most is {MAX_GAS_LIMIT}").into());
        }
        let libraries = self.libraries.iter().map(|text| text.parse()).collect::<Result<Vec<_>, _>>()?;
        let (assertions, overrides) = (self.assertions(folder, &libraries)?, self.load_overrides(folder, &libraries)?);
        let scope = Scope { abis: load_abis(&self.abi, folder, self.artifacts.as_deref())?, ..Scope::default() };
        if self.target.is_empty() && !(self.check.is_empty() && self.watch.is_empty()) {
            return Err("a check or a watch needs `target`, the contract that `this` means".into());
        }
        let (mut checks, mut watches, mut abis) = (Vec::new(), Vec::new(), scope.abis.clone());
        for text in &self.check {
            checks
                .extend(for_each_target(&self.target, &scope, |scope| Expression::parse_check(text, "check", scope))?);
        }
        for path in &self.checks {
            let (more, mut own) = self.load_checks(&folder.join(path), folder, &scope)?;
            checks.extend(more);
            abis.extend(own.abis.split_off(scope.abis.len()));
        }
        for text in &self.watch {
            watches.extend(for_each_target(&self.target, &scope, |scope| Expression::parse(text, "watch", scope))?);
        }
        let checks = without_repeats(checks)?;
        let checked = checks.iter().chain(&watches).filter_map(Expression::contract);
        let used: Vec<_> =
            assertions.iter().map(|(adopter, _)| *adopter).chain(checked).chain(overrides.addresses()).collect();
        let nothing = "nothing to check: give an assertion, a credible.toml, a check, a watch or an override";
        let target = *used.first().map(|first| self.target.first().unwrap_or(first)).ok_or(nothing)?;
        // A proxy is a target for the sake of its implementation's new code.
        let is_idle = |own: &&Address| !used.contains(own) && (**own != target || self.overrides.is_empty());
        if let Some(idle) = self.target.iter().find(is_idle) {
            return Err(format!(
                "nothing is checked on the target {idle:#x}, as each check and assertion names another"
            )
            .into());
        }
        let config = BacktestConfig {
            assertions,
            checks,
            watches,
            overrides,
            exhaustive: self.exhaustive,
            calls_only: self.calls_only,
            allow_unexercised: self.allow_unexercised,
            options: self.options(),
            ..BacktestConfig::empty(target, Span::Blocks(0..=0))
        };
        Ok(LoadedBacktest { config, range, abis })
    }

    /// The checks of a file, and the scope with its contracts.
    fn load_checks(&self, path: &Path, folder: &Path, outer: &Scope) -> Result<(Vec<Expression>, Scope), Diagnostic> {
        let (file, mut scope) = (ChecksFile::load(path)?, outer.clone());
        let artifacts = self.artifacts.as_ref().and_then(|artifacts| std::path::absolute(folder.join(artifacts)).ok());
        for contract in &file.contracts {
            let address = parse_address(contract.address.text()?).map_err(|cause| contract.address.error(cause))?;
            scope.constants.push((contract.name.text()?.into(), address));
            for abi in &contract.abis {
                // A path is from the file, and a contract's name is looked for as that of `--abi` is.
                let found = locate_artifact(abi.text()?, folder_of(path), artifacts.as_deref())
                    .or_else(|_| locate_artifact(abi.text().unwrap_or_default(), folder, artifacts.as_deref()));
                scope.abis.push((
                    Some(address),
                    found.and_then(|found| Interface::load(&found)).map_err(|error| abi.error(error))?,
                ));
            }
        }
        let address_of =
            |node: &Node| {
                let (text, names) = (node.text()?.trim(), scope.constants.iter().map(|(name, _)| name));
                match scope.constants.iter().find(|(name, _)| name == text) {
                    Some((_, address)) => Ok(*address),
                    None if text.starts_with("0x") => parse_address(text).map_err(|cause| node.error(cause)),
                    None => Err(node
                        .error(format_args!("`{text}` is not among the file's `contracts`{}", suggest(text, names)))),
                }
            };
        let mut checks = Vec::new();
        for check in &file.checks {
            let targets = match (&check.targets[..], &scope.constants[..]) {
                ([], [(_, only)]) if self.target.is_empty() => vec![*only],
                ([], _) => self.target.clone(),
                (own, _) => own.iter().map(address_of).collect::<Result<_, _>>()?,
            };
            checks.extend(for_each_target(&targets, &scope, |scope| check.parse(scope, &[]))?);
            if checks.last().is_some_and(|last| !last.has_contract()) {
                return Err(check.body.error("whose transactions does this get? Give it a `target`, or give --target"));
            }
        }
        Ok((checks, scope))
    }

    fn assertions(&self, folder: &Path, libraries: &[Library]) -> Result<Vec<(Address, AssertionConfig)>, Error> {
        let mut assertions = Vec::new();
        if let Some(project) = &self.credible {
            let artifacts = self.artifacts.as_ref().map(|artifacts| folder.join(artifacts));
            assertions = load_project(&folder.join(project), artifacts.as_deref())?;
            assertions.retain(|(adopter, _)| self.target.is_empty() || self.target.contains(adopter));
            if assertions.is_empty() {
                return Err(format!("{} has no assertion for the target", project.display()).into());
            }
        }
        match self.assertion.len() {
            _ if self.selector.is_none() && self.args.is_empty() => {}
            0 => return Err("a selector or args need an assertion".into()),
            1 => {}
            _ => {
                return Err(
                    "a selector or args are for one assertion; write each one's arguments as in 'Cap(1 ether)'".into(),
                );
            }
        }
        for text in &self.assertion {
            let (adopters, source) =
                split_address(text)?.map_or((self.target.clone(), &**text), |(own, rest)| (vec![own], rest));
            if adopters.is_empty() {
                return Err("an assertion needs a target".into());
            }
            let config = self.assertion_from(source, folder, libraries)?;
            for adopter in adopters {
                let is_known = |(known, own): &(Address, AssertionConfig)| (*known, own) == (adopter, &config);
                assertions.extend((!assertions.iter().any(is_known)).then(|| (adopter, config.clone())));
            }
        }
        let mut seen = HashMap::<_, usize>::new();
        for (adopter, config) in &mut assertions {
            config.gas_limit = self.gas_limit.unwrap_or(DEFAULT_GAS_LIMIT);
            let name = config.label.clone().or(config.name.clone()).unwrap_or_else(|| "bytecode".into());
            let times = seen.entry((*adopter, name.clone())).and_modify(|times| *times += 1).or_insert(1);
            if *times > 1 {
                config.label = Some(format!("{name} #{times}"));
            } else if self.assertion.len() > 1 {
                config.label = Some(name);
            }
        }
        Ok(assertions)
    }

    fn assertion_from(&self, text: &str, folder: &Path, libraries: &[Library]) -> Result<AssertionConfig, Error> {
        let (source, arguments) = split_arguments(text);
        let (artifact, name) = if source.starts_with("0x") && !source.contains(['.', '/']) {
            (Artifact::parse(source)?, None)
        } else {
            let path = locate_artifact(source, folder, self.artifacts.as_deref())?;
            let name = path.file_prefix().map(|name| format!("{}{}", name.display(), arguments.unwrap_or_default()));
            (Artifact::load_linked(&path, libraries)?, name)
        };
        let config = match arguments {
            None => AssertionConfig::new(&artifact, &self.args)?,
            Some(_) if !self.args.is_empty() => {
                return Err("give the arguments after the name, or as args, but not both".into());
            }
            Some(_) => {
                let constructed = Artifact { abi: None, bytecode: artifact.creation_code_with_tuple(arguments)? };
                AssertionConfig { abi: artifact.abi, ..AssertionConfig::new(&constructed, &[])? }
            }
        };
        Ok(AssertionConfig { selector: self.selector.clone(), name, ..config })
    }

    fn load_overrides(&self, folder: &Path, libraries: &[Library]) -> Result<Overrides, Error> {
        let mut overrides = Overrides::default();
        for text in &self.overrides {
            let (address, path) =
                split_address(text)?.ok_or_else(|| format!("an override is ADDRESS=ARTIFACT, not `{text}`"))?;
            let (name, arguments) = split_arguments(path);
            let path = locate_artifact(name, folder, self.artifacts.as_deref())?;
            if overrides.insert(address, NewCode::load_linked(&path, arguments, libraries)?) {
                return Err(format!("{address:#x} is overridden twice").into());
            }
        }
        Ok(overrides)
    }
}

/// A check that is given twice counts once. Two others of one name could not be told apart.
fn without_repeats(checks: Vec<Expression>) -> Result<Vec<Expression>, String> {
    let (mut known, mut kept) = (HashMap::new(), Vec::new());
    for check in checks {
        let meaning = (check.text().to_owned(), check.contract());
        match known.get(check.name()) {
            Some(other) if *other == meaning => continue,
            Some((text, _))
                if text == check.name()
                    && let Some(contract) = check.contract() =>
            {
                let name = format!("{} on {contract:#x}", check.name());
                kept.extend(known.insert(name.clone(), meaning).is_none().then(|| check.named(name)));
            }
            Some(_) => return Err(format!("two checks have the name `{}`; give one of them another", check.name())),
            None => {
                known.insert(check.name().to_owned(), meaning);
                kept.push(check);
            }
        }
    }
    Ok(kept)
}
