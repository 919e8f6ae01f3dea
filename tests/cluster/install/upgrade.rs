//! From the last release to this tree and back, under load. `tests/cluster/run --upgrade` runs it.

use futures_util::future::join_all;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::support::release::{DEPLOY, Release};
use super::support::shop::{self, Shop};
use super::support::steady_load::SteadyLoad;
use crate::harness::caller::{self, HOST};
use crate::harness::load::Load;
use crate::harness::{command, from_run_script, measured};

const HELD_PER_REPLICA: usize = 10;
const MAX_WAKES: usize = 500;

/// A service in each state that a change of version can find one in.
struct Services {
    /// Put to sleep with two pods by one version, and woken by the other.
    asleep: Shop,
    /// Its pod does not listen until the change is over.
    waking: Shop,
    /// Has a stream open through each replica that leaves.
    streaming: Shop,
}

#[tokio::test]
async fn an_upgrade_from_the_release_and_a_rollback_lose_no_request() {
    let released = from_run_script("CLUSTER_RELEASED_CHART");
    let release = Release::prepare().await;
    apply_crd(&release, &released).await;
    release.upgrade_to(&released, json!({"image": {"tag": "released"}})).await;
    let (busy, limited, flickering, asleep, waking, streaming) = tokio::join!(
        open_with_adopted_front(&release),
        Shop::open(&release, 1, json!({"concurrency": 1})),
        Shop::open(&release, 0, json!({"scale": {"idleAfter": "1s"}})),
        Shop::open(&release, 2, json!({})),
        Shop::open(&release, 0, json!({})),
        Shop::open(&release, 0, json!({"scale": {"idleAfter": "3s"}})),
    );
    let services = Services { asleep, waking, streaming };
    let loads = [Load::start(busy.front().await), Load::start(limited.front().await)];
    let shared = release.shared_port().await;
    let trickles = [SteadyLoad::start(busy.front().await), SteadyLoad::start(shared)];

    let stop = CancellationToken::new();
    let there_and_back = async {
        // As docs/install.md has it.
        let upgrade = async {
            let chart = format!("{DEPLOY}/chart");
            apply_crd(&release, &chart).await;
            let mut helm = release.helm("upgrade wakegate --reset-then-reuse-values");
            command::run(helm.args(["--set", "image.tag=test", &chart]), "").await.unwrap();
        };
        let held = services.change_version(&release, upgrade, "test").await;
        let rollback = async {
            command::run(&mut release.helm("rollback wakegate"), "").await.unwrap();
        };
        let held = held + services.change_version(&release, rollback, "released").await;
        stop.cancel();
        held
    };
    let (held, wakes) = tokio::join!(there_and_back, wake_again_and_again(&flickering, &stop));

    let replicas = release.replicas().await;
    join_all([&busy, &limited, &flickering].map(|it| it.until_fronted_by(&replicas))).await;
    trickles[0].until_steady().await;
    let kept_alive: usize = join_all(loads.map(Load::all_served)).await.iter().sum();
    let fresh: usize = join_all(trickles.map(SteadyLoad::all_served)).await.iter().sum();
    let pod = limited.journal.pods()[0].address;
    assert_eq!(caller::get(pod, "/most-at-once").await.body(), "1");
    measured(format!(
        "an upgrade and a rollback failed none of {kept_alive} requests on open connections, \
         {fresh} on new ones, {held} held or streaming through a change, and {wakes} cold starts"
    ));
}

/// Its front is the tenant's own Service, with a numeric `targetPort`. wakegate creates the others.
async fn open_with_adopted_front(release: &Release) -> Shop {
    let (shop, mut front) = (Shop::without_activation(1).await, shop::service("shop"));
    front["spec"]["selector"].take();
    front["metadata"]["annotations"] = json!({"wakegate.dev/front-for": "shop"});
    let activation = shop::activation(&release.class, json!({"hosts": [HOST]}));
    shop.namespace.apply(&[front, activation]).await;
    shop.until_fronted_by(&release.replicas().await).await;
    shop
}

async fn apply_crd(release: &Release, chart: &str) {
    let mut apply = release.namespace.command("apply --server-side --force-conflicts --filename");
    command::run(apply.arg(format!("{chart}/crds")), "").await.unwrap();
}

impl Services {
    /// Takes the services through a change to the image `tag`. Returns how many requests spanned it.
    async fn change_version(
        &self,
        release: &Release,
        change: impl Future<Output = ()>,
        tag: &str,
    ) -> usize {
        let Self { asleep, waking, streaming } = self;
        tokio::join!(put_to_sleep(asleep), put_to_sleep(waking), streaming.until_replicas(0));
        let old = release.replicas().await;
        waking.journal.stall_new_pods();
        let (mut streams, mut held) = (Vec::new(), Vec::new());
        for replica in &old {
            streams.push(caller::begin(streaming.front_at(replica).await, "/hold").await);
            let address = waking.front_at(replica).await;
            held.extend((0..HELD_PER_REPLICA).map(|_| tokio::spawn(caller::get(address, "/"))));
            replica
                .until(&waking.namespace, "a queue", |it| it["waiting"] == HELD_PER_REPLICA)
                .await;
        }
        let counts = async || (asleep.generation().await, streaming.generation().await);
        let (before, count) = (counts().await, streams.len() + held.len());
        let port = asleep.front_at(&old[0]).await.port();

        change.await;
        release.until_rolled_out().await;
        join_all(old.iter().map(|replica| replica.until_stopping())).await;
        let mut new = release.replicas().await;
        new.retain(|replica| !old.contains(replica));
        join_all([asleep, waking, streaming].map(|it| it.until_fronted_by(&new))).await;
        assert_eq!(asleep.front_at(&new[0]).await.port(), port);
        assert_eq!(counts().await, before, "the change itself scaled a workload");

        waking.journal.let_pods_listen();
        for response in join_all(held).await {
            assert_eq!(response.unwrap().status(), 200);
        }
        streaming.journal.pods().iter().find(|pod| !pod.exited).unwrap().call("/release").await;
        for stream in streams {
            assert_eq!(caller::finish(stream).await.unwrap().body(), "held, released");
        }
        release.until_gone(&old).await;
        for replica in &new {
            let pod = release.namespace.get(&format!("pods/{}", replica.name)).await;
            assert_eq!(pod["spec"]["containers"][0]["image"], format!("localhost/wakegate:{tag}"));
            assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0);
        }
        assert_eq!(caller::get(asleep.front().await, "/").await.status(), 200);
        asleep.until_replicas(2).await;
        count
    }
}

async fn put_to_sleep(shop: &Shop) {
    let order = format!("wakegate.dev/sleep={}", fastrand::u64(..));
    shop.namespace.kubectl(&format!("annotate --overwrite activation/shop {order}")).await;
    shop.until_replicas(0).await;
    shop.namespace.until("activation/shop", ".status.state", "Asleep").await;
}

/// Calls the service each time that it has been scaled to zero. Returns how often that was.
async fn wake_again_and_again(shop: &Shop, stop: &CancellationToken) -> usize {
    let front = shop.front().await;
    for wakes in 0..MAX_WAKES {
        shop.namespace.until("deployment/app", ".spec.replicas", 0).await;
        if stop.is_cancelled() {
            return wakes;
        }
        assert_eq!(caller::get(front, "/").await.status(), 200);
    }
    panic!("the load ran out before the test stopped it");
}
