//! Implements the `assert*` cheatcodes that forge-std's assertions call.

use alloy_dyn_abi::DynSolValue;
use chaintape_contracts::format_value;
use num_bigint::BigInt;

use crate::Value;

const NUMBERS: [&str; 2] = ["uint256", "int256"];
const PLAIN_TYPES: [&str; 7] = [
    "bool", "uint256", "int256", "address", "bytes32", "string", "bytes",
];

/// The name and parameter types of every `assert*` cheatcode.
pub(super) fn signatures() -> Vec<(String, String)> {
    let mut all = Vec::from(["True", "False"].map(|name| (name.to_owned(), "bool".to_owned())));
    for kind in PLAIN_TYPES
        .into_iter()
        .flat_map(|kind| [kind.to_owned(), format!("{kind}[]")])
    {
        all.extend(["Eq", "NotEq"].map(|name| (name.into(), format!("{kind},{kind}"))));
    }
    for kind in NUMBERS {
        let orders =
            ["Eq", "NotEq", "Gt", "Ge", "Lt", "Le"].map(|name| (name, format!("{kind},{kind}")));
        let near =
            ["ApproxEqAbs", "ApproxEqRel"].map(|name| (name, format!("{kind},{kind},uint256")));
        for (name, parameters) in orders.into_iter().chain(near) {
            all.extend([
                (format!("{name}Decimal"), format!("{parameters},uint256")),
                (name.into(), parameters),
            ]);
        }
    }
    let with_message = |(name, parameters): (String, String)| {
        [format!("{parameters},string"), parameters].map(|own| (format!("assert{name}"), own))
    };
    all.into_iter().flat_map(with_message).collect()
}

/// Evaluates an assertion, and returns its message if it fails.
pub(super) fn failure(name: &str, arguments: &[DynSolValue]) -> Option<String> {
    let (name, has_decimals) = name
        .strip_suffix("Decimal")
        .map_or((name, false), |name| (name, true));
    let number = |place: usize| Value::from(&arguments[place]).number();
    let gap = || BigInt::from((number(0) - number(1)).magnitude().clone());
    let (holds, sign, operands) = match name.strip_prefix("assert")? {
        "True" => (arguments[0] == true.into(), "", 1),
        "False" => (arguments[0] == false.into(), "", 1),
        "Eq" => (arguments[0] == arguments[1], "!=", 2),
        "NotEq" => (arguments[0] != arguments[1], "==", 2),
        "Gt" => (number(0) > number(1), "<=", 2),
        "Ge" => (number(0) >= number(1), "<", 2),
        "Lt" => (number(0) < number(1), ">=", 2),
        "Le" => (number(0) <= number(1), ">", 2),
        "ApproxEqAbs" => (gap() <= number(2), "!~=", 3),
        // `ApproxEqRel` takes its bound as a fraction of the second number, where 1e18 is 100%.
        _ if number(1) == BigInt::ZERO => (number(0) == BigInt::ZERO, "!~=", 3),
        _ => (
            gap() * 10_u64.pow(18) / BigInt::from(number(1).magnitude().clone()) <= number(2),
            "!~=",
            3,
        ),
    };
    let message = arguments
        .get(operands + usize::from(has_decimals))
        .and_then(DynSolValue::as_str)
        .unwrap_or("assertion failed");
    (!holds).then(|| match operands {
        1 => message.into(),
        2 => format!(
            "{message}: {} {sign} {}",
            format_value(&arguments[0]),
            format_value(&arguments[1])
        ),
        _ => format!(
            "{message}: {} {sign} {} (max delta: {}, real delta: {})",
            number(0),
            number(1),
            number(2),
            gap()
        ),
    })
}
