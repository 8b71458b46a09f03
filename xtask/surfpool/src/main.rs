//! Stands in for the `surfpool` program, which no package registry carries. The node inside is the real one.

use std::{env, error::Error};

use solana_keypair::Keypair;
use surfpool_sdk::Surfnet;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let (mut host, mut port, mut upstream) = ("127.0.0.1".to_owned(), "8899".to_owned(), None);
    while let Some(argument) = arguments.next() {
        let mut value = || arguments.next().ok_or(format!("{argument} needs a value"));
        match argument.as_str() {
            "start" | "--no-tui" | "--no-studio" | "--no-deploy" | "--offline" => {}
            "--host" => host = value()?,
            "--port" => port = value()?,
            "--ws-port" => drop(value()?),
            "--rpc-url" => upstream = Some(value()?),
            other => return Err(format!("unexpected argument {other}").into()),
        }
    }

    // A random payer would be looked up upstream, and be missing from every cassette.
    let builder = Surfnet::builder().payer(Keypair::new_from_array([7; 32]));
    let node = upstream
        .into_iter()
        .fold(builder, |builder, url| builder.remote_rpc_url(url))
        .start()
        .await?;
    // The node picks its own port, so the one that was asked for is forwarded to it.
    let inner = node.rpc_url().trim_start_matches("http://").to_owned();
    let listener = TcpListener::bind(format!("{host}:{port}")).await?;
    println!("http://{}", listener.local_addr()?);
    loop {
        let (mut client, _) = listener.accept().await?;
        let mut server = TcpStream::connect(&inner).await?;
        tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
    }
}
