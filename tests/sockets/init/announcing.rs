//! The sending of announcements, which never gets in the child's way.

use super::server::Server;
use super::support::*;
use crate::support::*;

fn announcing(plan: Plan, gate: &Server) -> Plan {
    plan.env("WAKEGATE_ANNOUNCE", gate.address.to_string())
        .env("WAKEGATE_ANNOUNCE_TOKEN", gate.credentials.path().join("token"))
}

/// Gives the log once the announcing is over, and checks that the child is none the worse for it.
async fn log_afterwards(init: Init) -> String {
    init.prints("started").await;
    eventually("only the child is left", async || init.children().len() == 1).await;
    init.tell(7);
    init.exits_with(7).await;
    init.log()
}

#[tokio::test]
async fn it_posts_the_token_after_the_child_has_started() {
    let gate = Server::plain();
    let by_name = format!("localhost:{}", gate.address.port());
    let init = announcing(Plan::script(OBEYS), &gate).env("WAKEGATE_ANNOUNCE", &by_name).spawn();
    let call = gate.call().await;
    assert!(call.head.starts_with("post /announce http/1.1\r\n"), "{}", call.head);
    for header in ["authorization: bearer secret", "content-length: 0", &format!("host: {by_name}")]
    {
        assert!(call.head.contains(&format!("\n{header}\r")), "{}", call.head);
    }
    assert_eq!(init.children().len(), 2);
    init.prints("started").await;
}

#[tokio::test]
async fn transient_failures_are_retried_without_a_log_line() {
    let gate = Server::plain();
    let init = announcing(Plan::script(OBEYS), &gate).started().await;
    gate.call().await.answer(429, "slow down").await;
    gate.call().await.answer(503, "").await;
    drop(gate.call().await);
    gate.call().await.answer(200, "").await;
    assert_eq!(log_afterwards(init).await, "");
}

#[tokio::test]
async fn a_refusal_is_final_and_gives_one_harmless_line() {
    let gate = Server::plain();
    let init = announcing(Plan::script(OBEYS), &gate).spawn();
    gate.call().await.answer(403, "not your \u{1b}pod\nand more").await;
    let log = log_afterwards(init).await;
    assert!(
        log.contains("403 Forbidden: not your \\u001bpod") && log.lines().count() == 1,
        "{log}"
    );
}

#[tokio::test]
async fn it_gives_up_on_a_replica_that_is_down_or_silent() {
    let (away, mute) = (Server::plain(), Server::plain());
    mute.listen();
    let inits = [&away, &mute].map(|gate| announcing(Plan::script(OBEYS), gate).spawn());
    for (init, cause) in inits.into_iter().zip(["refused", "no answer"]) {
        init.logs(cause).await;
        assert_eq!(log_afterwards(init).await.lines().count(), 1);
    }
}

#[tokio::test]
async fn a_token_that_is_missing_or_unusable_fails_only_the_announcement() {
    let gate = Server::plain();
    gate.issue("empty", "\n");
    gate.issue("two-lines", "secret\r\nhost: other");
    for file in ["missing", "empty", "two-lines"] {
        let token = gate.credentials.path().join(file);
        let plan = announcing(Plan::script(OBEYS), &gate).env("WAKEGATE_ANNOUNCE_TOKEN", token);
        let init = plan.spawn();
        init.logs(file).await;
        assert_eq!(log_afterwards(init).await.lines().count(), 1);
    }
}

#[tokio::test]
async fn the_childs_exit_ends_an_open_announcement() {
    let gate = Server::plain();
    let init = announcing(Plan::script(OBEYS), &gate).spawn();
    let call = gate.call().await;
    init.tell(0);
    init.exits_with(0).await;
    call.until_hung_up_on().await;
    assert_eq!(init.log(), "", "the announcement ran to its deadline");
}

#[tokio::test]
async fn it_orders_and_announces_together() {
    let (gate, graveyard) = (Server::plain(), Graveyard::new());
    let init = announcing(graveyard.container("app", OBEYS), &gate).spawn();
    gate.call().await.answer(200, "").await;
    assert_eq!(log_afterwards(init).await, "");
    assert_eq!(graveyard.summary("app"), "Born Died ExitCode: 7");
}

#[tokio::test]
async fn on_its_own_the_exit_status_tells_whether_it_was_accepted() {
    let gate = Server::plain();
    for (status, code) in [(202, 0), (401, 1)] {
        let init = announcing(Plan::new(&["--announce"]), &gate).spawn();
        gate.call().await.answer(status, "").await;
        init.exits_with(code).await;
    }
}
