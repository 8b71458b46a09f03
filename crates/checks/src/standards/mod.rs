//! The built-in sets of checks for well-known kinds of contract, and the rules that recognise each
//! kind.

mod deployment;
mod token;

use chaintape_contracts::Bytecode;
use chaintape_document::{Diagnostic, Source};

pub use self::{
    deployment::{Deployment, ProxyKind},
    token::TokenKind,
};
use crate::ChecksFile;

/// A built-in checks file for one kind of contract.
#[derive(Debug)]
pub struct Standard {
    /// The standard's name, such as `erc20`.
    pub name: &'static str,
    /// A phrase for a contract of this kind, such as "an ERC-20 token".
    pub title: &'static str,
    /// The text of the checks file.
    pub text: &'static str,
    /// The functions and events that the bytecode must have. An event's name starts with a capital.
    signatures: &'static [&'static str],
    fits: fn(&Deployment, &Bytecode) -> bool,
}

macro_rules! standard {
    ($name:literal, $title:literal, $signatures:expr, $fits:expr) => {
        Standard {
            name: $name,
            title: $title,
            text: include_str!(concat!("../../standards/", $name, ".yaml")),
            signatures: $signatures,
            fits: $fits,
        }
    };
}

impl Standard {
    /// All built-in standards.
    pub const ALL: &[Self] = &[
        standard!("erc20", "an ERC-20 token", &[], |own, _| own.token
            == Some(TokenKind::Plain)),
        standard!(
            "erc20-early",
            "an ERC-20 token with its own events for mints",
            &[],
            |own, _| own.token == Some(TokenKind::Early)
        ),
        standard!(
            "erc20-fee",
            "an ERC-20 token that may take a fee",
            &[],
            |own, _| own.token == Some(TokenKind::FeeTaking)
        ),
        standard!(
            "erc20-rebasing",
            "an ERC-20 token that may rebase",
            &[],
            |own, _| own.token == Some(TokenKind::Rebasing)
        ),
        standard!(
            "erc721",
            "an ERC-721 token",
            &[
                "ownerOf(uint256)",
                "getApproved(uint256)",
                "isApprovedForAll(address,address)",
                "balanceOf(address)"
            ],
            |_, code| { !code.has_function("allowance(address,address)") }
        ),
        standard!(
            "erc4626",
            "an ERC-4626 vault",
            &[
                "asset()",
                "totalAssets()",
                "totalSupply()",
                "convertToAssets(uint256)",
                "convertToShares(uint256)"
            ],
            |_, _| true
        ),
        standard!(
            "ownable",
            "Ownable",
            &["owner()", "OwnershipTransferred(address,address)"],
            |_, _| true
        ),
        standard!(
            "access-control",
            "AccessControl",
            &[
                "hasRole(bytes32,address)",
                "getRoleAdmin(bytes32)",
                "RoleGranted(bytes32,address,address)"
            ],
            |_, _| true
        ),
        standard!("proxy", "upgradeable", &[], |own, code| match own.proxy {
            Some(ProxyKind::Eip1967) => code.has_event("Upgraded(address)"),
            kind => kind == Some(ProxyKind::Beacon),
        }),
        standard!(
            "uniswap-v2",
            "a Uniswap V2 pair",
            &[
                "getReserves()",
                "token0()",
                "token1()",
                "kLast()",
                "sync()",
                "Sync(uint112,uint112)"
            ],
            |_, _| true
        ),
        standard!(
            "uniswap-v3",
            "a Uniswap V3 pool",
            &[
                "slot0()",
                "feeGrowthGlobal0X128()",
                "protocolFees()",
                "Swap(address,address,int256,int256,uint160,uint128,int24)"
            ],
            |_, code| !code.has_function("gauge()")
        ),
        standard!(
            "safe",
            "a Safe",
            &[
                "getOwners()",
                "getThreshold()",
                "getModulesPaginated(address,uint256)",
                "ExecutionSuccess(bytes32,uint256)"
            ],
            |_, _| true
        ),
    ];

    /// The standards that apply to a contract.
    pub fn fitting(deployment: &Deployment, code: &Bytecode) -> Vec<&'static Self> {
        let has = |signature: &&str| {
            if signature.starts_with(char::is_uppercase) {
                code.has_event(signature)
            } else {
                code.has_function(signature)
            }
        };
        Self::ALL
            .iter()
            .filter(|own| own.signatures.iter().all(has) && (own.fits)(deployment, code))
            .collect()
    }

    /// Parses the standard's checks file.
    pub fn file(&self) -> Result<ChecksFile, Diagnostic> {
        ChecksFile::read(&Source::new(format!("{}.yaml", self.name), self.text.into()).parse()?)
    }
}
