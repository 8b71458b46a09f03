//! A minimal EVM assembler, so that the bulk reader's programs can be written as text.
//!
//! A line is `label:`, `variable = expression` or an expression, and `;` starts a comment. An
//! expression is a number, a variable, `@label`, or `opcode(arguments)` as in Yul. Each variable is
//! a word of memory below [`VARIABLES_END`].

use alloy_primitives::{Bytes, U256};

/// The end of the variables' memory. A program may use everything from here on.
pub(super) const VARIABLES_END: usize = 0x200;

const MLOAD: u8 = 0x51;
const MSTORE: u8 = 0x52;
const JUMPDEST: u8 = 0x5b;
const PUSH1: u8 = 0x60;

/// The opcodes that programs may use. All but `extcodehash` exist since Frontier.
const OPCODES: &[(&str, u8)] = &[
    ("add", 0x01),
    ("mul", 0x02),
    ("sub", 0x03),
    ("div", 0x04),
    ("mod", 0x06),
    ("lt", 0x10),
    ("gt", 0x11),
    ("eq", 0x14),
    ("iszero", 0x15),
    ("xor", 0x18),
    ("keccak256", 0x20),
    ("address", 0x30),
    ("balance", 0x31),
    ("calldataload", 0x35),
    ("calldatasize", 0x36),
    ("calldatacopy", 0x37),
    ("extcodesize", 0x3b),
    ("extcodecopy", 0x3c),
    ("extcodehash", 0x3f),
    ("pop", 0x50),
    ("mload", MLOAD),
    ("mstore", MSTORE),
    ("sload", 0x54),
    ("jump", 0x56),
    ("jumpi", 0x57),
    ("create", 0xf0),
    ("call", 0xf1),
    ("return", 0xf3),
];

/// Emits the shortest push of `value`. It never uses `PUSH0`, which needs Shanghai.
fn push(code: &mut Vec<u8>, value: U256) {
    let length = value.byte_len().max(1);
    code.push(PUSH1 + (length - 1) as u8);
    code.extend(&value.to_be_bytes::<32>()[32 - length..]);
}

pub(super) fn assemble(source: &str) -> Bytes {
    let mut code = Vec::new();
    let mut variables = Vec::new();
    let mut labels = Vec::new();
    let mut jumps = Vec::new();
    let mut access = |code: &mut Vec<u8>, name, opcode| {
        let index = variables
            .iter()
            .position(|known| *known == name)
            .unwrap_or_else(|| {
                variables.push(name);
                variables.len() - 1
            });
        push(code, U256::from(32 * index));
        code.push(opcode);
    };
    for line in source
        .lines()
        .filter_map(|line| line.split(';').next())
        .map(str::trim)
    {
        if let Some(label) = line.strip_suffix(':') {
            labels.push((label, code.len() as u16));
            code.push(JUMPDEST);
            continue;
        }
        let (variable, expression) = line
            .split_once(" = ")
            .map_or((None, line), |(name, rest)| (Some(name), rest));
        // An opcode takes its first argument from the top of the stack, so a line read backwards is
        // its code.
        for word in expression
            .rsplit(['(', ')', ',', ' '])
            .filter(|word| !word.is_empty())
        {
            if let Some(label) = word.strip_prefix('@') {
                jumps.push((label, code.len() + 1));
                code.extend([PUSH1 + 1, 0, 0]);
            } else if let Some((_, opcode)) = OPCODES.iter().find(|(name, _)| *name == word) {
                code.push(*opcode);
            } else if let Ok(number) = word.parse() {
                push(&mut code, number);
            } else {
                access(&mut code, word, MLOAD);
            }
        }
        if let Some(variable) = variable {
            access(&mut code, variable, MSTORE);
        }
    }
    for (label, place) in labels {
        for (_, at) in jumps.iter().filter(|(target, _)| *target == label) {
            code[*at..at + 2].copy_from_slice(&place.to_be_bytes());
        }
    }
    code.into()
}

#[cfg(test)]
mod tests {
    use alloy_primitives::hex;

    use super::*;

    #[test]
    fn arguments_are_pushed_last_first_and_labels_point_at_their_jumpdest() {
        let code = assemble("top:\n left = sub(0x100, 0) ; a comment\n jumpi(@top, left)");
        assert_eq!(
            code[..],
            hex!("5b 6000 610100 03 6000 52 6000 51 610000 57")
        );
    }
}
