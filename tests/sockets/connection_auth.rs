//! A pod's connection on which a caller has logged in serves nobody else.

use http::Response;

use crate::support::*;

/// Answers with the credentials that it last got on the connection.
fn pod_with_logins(protocol: Protocol) -> Pod {
    Pod::scripted(move |mut wire| async move {
        let mut user = "nobody".to_owned();
        if protocol == Protocol::H2c {
            let mut connection = h2::server::handshake(wire.stream).await.unwrap();
            while let Some(Ok((request, mut responder))) = connection.accept().await {
                request
                    .headers()
                    .get("authorization")
                    .inspect(|it| user = it.to_str().unwrap().trim().into());
                let response = Response::builder().header("user", &user).body(()).unwrap();
                responder.send_response(response, true).unwrap();
            }
            return;
        }
        while let Some(head) = wire.try_until("\r\n\r\n").await {
            head.lines()
                .find_map(|it| it.strip_prefix("authorization: "))
                .inspect(|it| user = it.trim().into());
            wire.send(format!("HTTP/1.1 200 OK\r\nUser: {user}\r\nContent-Length: 0\r\n\r\n"))
                .await;
        }
    })
}

#[tokio::test]
async fn a_login_belongs_to_its_callers_connection_and_closes_with_it() {
    for (callers, pods) in Protocol::PAIRINGS {
        let servers = [pod_with_logins(pods), pod_with_logins(pods)];
        let (_shop, gate) = serve(pods.spec(), servers.each_ref().map(Pod::ready)).await;
        let open = || servers.iter().map(|pod| pod.host.open_connections()).sum::<usize>();
        for credentials in ["NTLM TlRMTVNTUAAD", "negotiate YIIG", " NTLM Ym9i"] {
            let mut alice = Connection::open(gate.address, callers).await;
            alice.send(gate.get("/").header("authorization", credentials)).await.assert_ok();
            for _ in 0..20 {
                assert_eq!(gate.get("/").over(callers).await.header("user"), Some("nobody"));
                assert_eq!(
                    alice.send(gate.call("POST", "/")).await.header("user"),
                    Some(credentials.trim())
                );
            }
            let with_alice = open();
            drop(alice);
            eventually("her connection is closed", async || open() < with_alice).await;
        }
    }
}

#[tokio::test]
async fn credentials_that_are_good_for_one_request_leave_the_connection_shared() {
    let pod = Pod::listening();
    let (_shop, gate) = serve_with(&["--workers", "1"], json!({}), [pod.ready()]).await;
    for _ in 0..5 {
        gate.get("/").header("authorization", "Bearer abc").await.assert_ok();
    }
    assert_eq!(pod.host.accepted(), 1);
}
