//! The operator's commands, against the fake API server.

mod announce;
mod diagnosis;
mod enable;
mod environment;
mod explain;
mod force;
mod in_place;
mod reference;
mod status;
mod wake_sleep;

use crate::support::*;

impl App {
    /// Each write so far, as `Verb resource/name`.
    fn writes(&self) -> Vec<String> {
        let writing = [Verb::Create, Verb::Update, Verb::Patch, Verb::Delete];
        let writes = self.api.log().into_iter().filter(|call| writing.contains(&call.verb));
        writes
            .map(|call| format!("{:?} {}/{}", call.verb, call.resource, call.key().name))
            .collect()
    }
}

#[track_caller]
fn assert_says(output: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(output.contains(phrase), "{phrase:?} is not in:\n{output}");
    }
}

#[tokio::test]
async fn every_command_has_examples_and_completions() {
    let completions = Launch::new(&["completions", "bash"]).spawn();
    completions.exits_with(0).await;
    for command in ["enable", "status", "explain", "wake", "sleep"] {
        let help = Launch::new(&[command, "--help"]).spawn();
        help.exits_with(0).await;
        assert_says(&help.file("stdout"), &["Example", &format!("  wakegate {command} ")]);
        assert_says(&completions.file("stdout"), &[&format!("wakegate,{command})")]);
    }
}

#[tokio::test]
async fn the_namespace_and_context_are_chosen_as_by_kubectl() {
    let api = Api::start();
    api.app_in("one", "first").activated(json!({}));
    api.app_in("two", "second").activated(json!({}));
    let context = |name| json!({"name": name, "context": {"cluster": "c", "namespace": name}});
    let kubeconfig = json!({
        "current-context": "one", "contexts": [context("one"), context("two")],
        "clusters": [{"name": "c", "cluster": {"server": api.url()}}],
    });
    for (arguments, expected) in [
        (&["status"][..], "first"),
        (&["status", "--context", "two"], "second"),
        (&["--context=two", "-n", "one", "status"], "first"),
        (&["-ntwo", "status"], "second"),
    ] {
        let launch = Launch::new(arguments).file("config", &kubeconfig.to_string());
        let status = launch.env("KUBECONFIG", "config").spawn();
        status.exits_with(0).await;
        assert_says(&status.file("stdout"), &[expected]);
    }
}

#[tokio::test]
async fn a_suggested_command_goes_to_the_same_cluster_and_namespace() {
    let api = Api::start();
    let kubeconfig = json!({
        "contexts": [{"name": "eu prod", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": api.url()}}],
    });
    let arguments = ["status", "-n", "two", "--context", "eu prod", "--kubeconfig", "config"];
    let status = Launch::new(&arguments).file("config", &kubeconfig.to_string()).spawn();
    status.exits_with(0).await;
    let suggestion = "`wakegate enable --all -n two --context 'eu prod' --kubeconfig config`";
    assert_says(&status.log(), &[suggestion]);
}

#[tokio::test]
async fn failures_name_their_cause() {
    let shop = Api::start().app("shop").activated(scaled("1h"));
    shop.refuses("wake shoe", "namespace team-a has no Activation shoe").await;
    shop.api.inject(Verb::Patch, "activations", Fault::Status(403));
    shop.refuses("sleep shop", "cannot annotate Activation shop").await;
    shop.api.inject(Verb::List, "activations", Fault::Status(404));
    shop.refuses("status", "CRD is not installed").await;
    shop.api.go_down().await;
    shop.refuses("explain shop", "cannot reach the cluster").await;
}
