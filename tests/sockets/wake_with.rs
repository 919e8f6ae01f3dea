//! `wakeWith`: Activations that wake and stay awake together.

use crate::support::*;

fn app(api: &Api, name: &str, idle_after: &str, wake_with: &[&str]) -> App {
    let scale = json!({"target": {"kind": "Deployment", "name": name}, "idleAfter": idle_after, "startTimeout": idle_after});
    api.app(name).activated(json!({"scale": scale, "wakeWith": wake_with}))
}

#[tokio::test]
async fn a_chain_wakes_together_and_sleeps_no_sooner_than_its_head() {
    let api = Api::start();
    let shop = app(&api, "shop", "3s", &["db"]);
    let (db, cache) = (app(&api, "db", "200ms", &["cache"]), app(&api, "cache", "200ms", &[]));
    let gate = api.serve().ready().await;
    let request = gate.get("/").spawn();
    for app in [&shop, &db, &cache] {
        app.is_scaled_to(1).await;
    }

    let (pod, last_used) = (Pod::listening(), Instant::now());
    shop.list([pod.ready()]);
    request.reply().await.assert_from(&pod);
    cache.is_scaled_to(0).await;
    assert!(last_used.elapsed() >= secs(3));
    assert_eq!(cache.scale_writes(), [1, 0]);
}

#[tokio::test]
async fn it_goes_one_way_only() {
    let api = Api::start();
    let (shop, db) = (app(&api, "shop", "1h", &["db"]), app(&api, "db", "1h", &[]));
    let gate = api.serve().ready().await;
    let _request = gate.get("/").host(&db.host()).spawn();
    db.is_scaled_to(1).await;
    throughout(secs(2), "shop sleeps on", async || shop.scale_writes().is_empty()).await;
}

#[tokio::test]
async fn a_cycle_does_not_keep_itself_awake() {
    let api = Api::start();
    let apps = [app(&api, "shop", "1s", &["db", "shop"]), app(&api, "db", "1s", &["shop"])];
    let gate = api.serve().ready().await;
    let request = gate.get("/").spawn();
    apps[1].is_scaled_to(1).await;
    drop(request);

    let both_slept = async || apps.iter().all(|app| app.scale_writes() == [1, 0]);
    eventually("both sleep", both_slept).await;
    throughout(secs(3), "both sleep on", both_slept).await;
}

#[tokio::test]
async fn a_companion_that_does_not_exist_shows_in_status() {
    let api = Api::start();
    let shop = app(&api, "shop", "1h", &["db"]);
    let _gate = api.serve().ready().await;
    assert!(shop.reports("CompanionNotFound").await.contains("db"));
    app(&api, "db", "1h", &[]);
    shop.reports("Valid").await;
}

#[tokio::test]
async fn a_long_chain_does_next_to_no_work_while_idle_and_still_wakes_to_its_end() {
    const LINKS: usize = 250;
    let api = Api::start();
    let gate = api.serve().ready().await;
    for index in 0..LINKS {
        app(&api, &format!("link-{index}"), "1h", &[&format!("link-{}", index + 1)]);
    }
    let last = app(&api, &format!("link-{LINKS}"), "1h", &[]);
    eventually_within(secs(90), "every link is asleep", async || {
        let services = gate.services().await;
        services.len() > LINKS && services.iter().all(|service| service["phase"] == "Asleep")
    })
    .await;

    // Time on the processor, not on the clock, so a busy machine does not add to it.
    eventually_within(secs(60), "it uses under a thirtieth of a core", async || {
        let before = gate.cpu_ticks();
        sleep(secs(3)).await;
        gate.cpu_ticks() - before < 10
    })
    .await;
    let _request = gate.get("/").host("link-0.test").spawn();
    eventually_within(secs(60), "the last link is awake", async || last.replicas() == 1).await;
}
