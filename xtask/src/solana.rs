//! A Surfpool node, and signed transactions for it.

use std::{ops::Deref, process::Command};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use ed25519_dalek::{Signer, SigningKey};
use serde_json::json;

use crate::{Server, tools};

/// A Solana node with no upstream, on a free port.
#[derive(Debug)]
pub struct Surfpool(Server);

/// The address of the test account with this number.
pub fn address(account: u8) -> String {
    bs58::encode(key(account).verifying_key()).into_string()
}

fn key(account: u8) -> SigningKey {
    SigningKey::from_bytes(&[account; 32])
}

impl Surfpool {
    /// Starts one, and gives account 3 ten SOL.
    pub fn start() -> Result<Self> {
        let node = Self(Server::start(Command::new(tools::surfpool()?).args([
            "start",
            "--offline",
            "--port",
            "0",
        ]))?);
        node.rpc(
            "surfnet_setAccount",
            json!([address(3), { "lamports": 10_000_000_000u64 }]),
        )?;
        Ok(node)
    }

    /// A signed transfer between test accounts, in the legacy or the v0 wire form.
    pub fn transfer(&self, from: u8, to: u8, lamports: u64, is_v0: bool) -> Result<Vec<u8>> {
        let latest = self.rpc("getLatestBlockhash", json!([]))?;
        let blockhash = bs58::decode(
            latest["value"]["blockhash"]
                .as_str()
                .context("no blockhash")?,
        )
        .into_vec()?;
        let (version, lookups): (&[u8], &[u8]) = if is_v0 { (&[0x80], &[0]) } else { (&[], &[]) };
        // One signer and one read-only account among three, the last of which is the system program.
        let accounts = [
            &[1, 0, 1, 3][..],
            key(from).verifying_key().as_bytes(),
            key(to).verifying_key().as_bytes(),
            &[0; 32],
        ]
        .concat();
        let instruction = [
            &[1, 2, 2, 0, 1, 12][..],
            &2u32.to_le_bytes(),
            &lamports.to_le_bytes(),
        ]
        .concat();
        let message = [version, &accounts, &blockhash, &instruction, lookups].concat();
        Ok([&[1][..], &key(from).sign(&message).to_bytes(), &message].concat())
    }

    /// Sends three transfers from account 3, and returns their bytes, oldest first.
    pub fn send_samples(&self) -> Result<Vec<Vec<u8>>> {
        let send = |(to, is_v0)| {
            let raw = self.transfer(3, to, u64::from(to) * 100_000_000, is_v0)?;
            let signature = self.rpc(
                "sendTransaction",
                json!([BASE64.encode(&raw), { "encoding": "base64" }]),
            )?;
            let is_confirmed = || {
                Ok::<_, anyhow::Error>(
                    !self.rpc("getSignatureStatuses", json!([[signature]]))?["value"][0].is_null(),
                )
            };
            ensure!(
                (0..10_000).any(|_| is_confirmed().unwrap_or(false)),
                "{signature} was never confirmed"
            );
            Ok(raw)
        };
        [(4, false), (5, true), (6, false)]
            .into_iter()
            .map(send)
            .collect()
    }
}

impl Deref for Surfpool {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}
