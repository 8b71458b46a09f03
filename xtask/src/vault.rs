use anyhow::Result;

use crate::{Anvil, Tx};

const ETHER: u128 = 1_000_000_000_000_000_000;

/// Anvil with the demo vault, and the vault's address.
///
/// Eleven transactions reach it in blocks 4 to 12. The second one in block 9 robs it.
pub fn robbed_vault() -> Result<(Anvil, String)> {
    let anvil = Anvil::start(&[])?;
    let vault = anvil.deploy("Vault")?;
    let router = anvil.deploy("Router")?;
    let thief = anvil.deploy("Thief")?;
    let alice = 1;
    let bob = 2;
    let carol = 3;
    let mallory = 4;
    let account = |who: usize| anvil.accounts[who].as_str();
    let deposit = |who, ether| {
        anyhow::Ok(
            Tx::call(who, &vault, "deposit(address)", &[account(who)])?.paying(ether * ETHER),
        )
    };
    let withdraw = |who, amount| Tx::call(who, &vault, "withdraw(uint256)", &[amount]);
    let through_router =
        |who, signature| Tx::call(who, &router, signature, &[&vault, account(who)]);
    let payment = |from, to| Tx {
        from,
        to: Some(account(to).into()),
        data: "0x".into(),
        value: ETHER,
    };

    anvil.mine(&[deposit(alice, 10)?, deposit(bob, 5)?])?;
    anvil.mine(&[
        payment(alice, carol),
        through_router(carol, "depositFor(address,address)")?.paying(8 * ETHER),
    ])?;
    anvil.mine(&[payment(bob, mallory)])?;
    anvil.mine(&[withdraw(alice, "3 ether")?, withdraw(mallory, "1 ether")?])?;
    anvil.mine(&[through_router(bob, "share(address,address)")?])?;
    anvil.mine(&[
        deposit(bob, 4)?,
        Tx::call(mallory, &thief, "steal(address)", &[&vault])?,
        withdraw(carol, "2 ether")?,
    ])?;
    anvil.mine(&[])?;
    anvil.mine(&[payment(carol, alice), deposit(alice, 1)?])?;
    anvil.mine(&[withdraw(bob, "1 ether")?])?;

    Ok((anvil, vault))
}
