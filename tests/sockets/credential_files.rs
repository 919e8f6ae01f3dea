//! A kubeconfig and its token file, as people really save them.

use crate::support::*;

/// Any server that records what it is sent will do for the cluster.
fn status(cluster: &Pod, save: fn(&str) -> String, token: &str) -> Launch {
    let kubeconfig = format!(
        "current-context: lab
clusters:
- name: lab
  cluster:
    server: http://{}
contexts:
- name: lab
  context: {{cluster: lab, user: me}}
users:
- name: me
  user:
    tokenFile: token",
        cluster.host.address
    );
    let launch = Launch::new(&["status", "--kubeconfig", "./kubeconfig"]);
    launch.file("kubeconfig", &save(&kubeconfig)).file("token", &save(token))
}

#[tokio::test]
async fn line_ends_a_byte_order_mark_and_stray_spaces_do_no_harm() {
    let ways: [fn(&str) -> String; 4] = [
        str::to_owned,
        |text| format!("{text}\n"),
        |text| format!("\u{feff}{text}\n").replace('\n', "\r\n"),
        |text| format!(" \n{text}\n\n").replace('\n', " \t\n"),
    ];
    for save in ways {
        let cluster = Pod::listening();
        let _run = status(&cluster, save, "abc.def").spawn();
        cluster.receives(1).await;
        assert_eq!(cluster.last_request().headers["authorization"], "Bearer abc.def");
    }
}

#[tokio::test]
async fn a_token_file_without_one_token_is_named() {
    for token in ["", " \n", "abc\ndef", "a\0b\0"] {
        let cluster = Pod::listening();
        status(&cluster, str::to_owned, token)
            .spawn()
            .fails_with(1, "token must hold one token")
            .await;
    }
}
