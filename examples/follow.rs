//! Calls the pods of a Kubernetes Service directly, with no proxy in between.
//!
//! It sends one GET for each path on its standard input, and prints the status and the body. It has
//! to run where pods' addresses can be reached.
//!
//! `echo / | cargo run --example follow -- NAMESPACE SERVICE PORT_NAME`

use anyhow::{Result, bail};
use http::Request;
use http_body_util::BodyExt;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tower::ServiceExt;
use wakegate::PoolBuilder;

#[tokio::main]
async fn main() -> Result<()> {
    let [_, namespace, service, port] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: follow NAMESPACE SERVICE PORT_NAME");
    };
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let client = kube::Client::try_default().await?;
    let pool = PoolBuilder::new().follow(client, namespace, service, port)?;

    let mut paths = BufReader::new(stdin()).lines();
    while let Some(path) = paths.next_line().await? {
        let response = pool.clone().oneshot(Request::get(path).body(String::new())?).await?;
        let (status, body) = (response.status(), response.collect().await?.to_bytes());
        println!("{} {}", status.as_u16(), String::from_utf8_lossy(&body).trim());
    }
    Ok(())
}
