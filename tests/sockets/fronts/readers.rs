//! What ingresses, load balancers and network plugins read from a front.

use super::put_front;
use crate::support::*;

#[tokio::test]
async fn numeric_target_ports_become_names_where_they_would_mislead() {
    let ports = json!([{"name": "main", "port": 80, "targetPort": 80}, {"name": "b", "port": 81}]);
    // One that is adopted, and one that an earlier release created.
    for labels in [json!({}), json!({"app.kubernetes.io/managed-by": "wakegate.dev"})] {
        let shop = fronted_shop(json!({}), []);
        shop.set_ports(ports.clone());
        put_front(&shop, json!({"metadata": {"labels": labels}, "spec": {"ports": ports}}));
        let _leader = shop.api.replica().await;
        shop.reports("Valid").await;
        let front = shop.front();
        let ports = front["spec"]["ports"].as_array().unwrap();
        assert_eq!(Vec::from_iter(ports.iter().map(|it| &it["targetPort"])), ["wakegate"; 2]);
    }
}

#[tokio::test]
async fn a_replica_is_listed_with_its_pod_node_and_zone() {
    for flags in [&[][..], &["--no-front-target-ref"]] {
        let shop = fronted_shop(json!({}), []);
        let own = json!({
            "addresses": ["127.0.0.1"], "nodeName": "node-1", "zone": "north",
            "targetRef": {"kind": "Pod", "name": "gate", "uid": "u-1"},
        });
        let metadata =
            json!({"namespace": "system", "labels": {"kubernetes.io/service-name": "gate"}});
        let slice = json!({"metadata": metadata, "addressType": "IPv4", "endpoints": [own]});
        shop.put("discovery.k8s.io/v1", "EndpointSlice", slice);
        let leader = shop.api.replica_with(&[&["--pod-uid", "u-1"], flags].concat()).await;
        shop.is_fronted_by(&[&leader]).await;
        eventually("its node is listed", async || {
            shop.front_endpoints()[0]["nodeName"] == "node-1"
        })
        .await;

        let pod = json!({"kind": "Pod", "namespace": "system", "name": leader.name, "uid": "u-1"});
        let listed = &shop.front_endpoints()[0];
        assert_eq!(listed["zone"], "north");
        assert_eq!(listed["targetRef"], if flags.is_empty() { pod } else { Value::Null });
    }
}

#[tokio::test]
async fn a_stopping_replica_is_listed_as_terminating_until_it_exits() {
    let shop = fronted_shop(json!({}), []);
    let [first, last] = shop.api.replicas().await;
    shop.is_fronted_by(&[&first, &last]).await;
    // The last has no successor to take it out.
    for (stopping, others) in [(&first, &[&last][..]), (&last, &[])] {
        let pod = Pod::listening();
        shop.list([pod.ready()]);
        let port = shop.status()["front"]["ports"][0]["port"].as_u64().unwrap();
        let front = (stopping.ip, port.try_into().unwrap()).into();
        stopping.sees(&pod, "Ready").await;
        let open = Call::new(front, "GET", "/hold").spawn();
        pod.receives(1).await;
        stopping.signal(Signal::TERM);
        eventually("it stops accepting", async || {
            tokio::net::TcpStream::connect(stopping.address).await.is_err()
        })
        .await;
        let own = || {
            shop.front_endpoints().into_iter().find(|it| it["addresses"][0] == json!(stopping.ip))
        };
        let terminating = json!({"ready": false, "serving": true, "terminating": true});
        assert_eq!(own().unwrap()["conditions"], terminating);

        pod.release();
        open.reply().await.assert_from(&pod);
        stopping.exits_with(0).await;
        eventually("it is taken out", async || shop.front_endpoints().len() == others.len()).await;
    }
}

#[tokio::test]
async fn the_front_of_a_deleted_activation_follows_the_replicas_until_it_is_handed_back() {
    let shop = fronted_shop(scaled("1h"), []);
    let [leader, follower] = shop.api.replicas().await;
    shop.is_fronted_by(&[&leader, &follower]).await;
    shop.delete("activations");
    shop.is_scaled_to(1).await;
    follower.signal(Signal::TERM);
    shop.is_fronted_by(&[&leader]).await;
}

#[tokio::test]
async fn the_ports_that_openshift_blocks_are_not_given_out() {
    let shop = fronted_shop(json!({}), []);
    let _leader = shop.api.replica_with(&["--front-ports", "22623-22624"]).await;
    shop.reports("FrontUnavailable").await;
}
