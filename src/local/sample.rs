//! The app that `wakegate local` runs when it is given none.

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::time::Instant;

use http::Response;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;

use crate::model::HumanDuration;

pub async fn serve(port: u16) -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    let started = Instant::now();
    let greet = service_fn(move |_| async move {
        let (process, age) = (std::process::id(), HumanDuration(started.elapsed()));
        let text = format!("Hello from wakegate's sample app: process {process}, up for {age}.\n");
        Ok::<_, Infallible>(Response::new(text))
    });
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(async move {
            let server = auto::Builder::new(TokioExecutor::new());
            server.serve_connection(TokioIo::new(stream), greet).await
        });
    }
}
