//! Death dependencies: no death is missed, and nothing else is taken for one.

use super::support::*;
use crate::support::*;

const IGNORES_SIGTERM: &str =
    "trap 'echo terminated' TERM; echo started; while :; do read line; done";

#[tokio::test]
async fn the_death_of_any_dependency_gives_term_and_the_childs_own_status() {
    let graveyard = Graveyard::new();
    let main = graveyard.container("main", OBEYS).started().await;
    let script = "trap 'exit 3' TERM; echo started; while :; do sleep 0.05; done";
    let sidecar =
        graveyard.container("sidecar", script).dies_with(" other , main ").started().await;
    main.tell(0);
    sidecar.exits_with(3).await;
    assert_eq!(graveyard.summary("sidecar"), "Born Died ExitCode: 3");
}

#[tokio::test]
async fn a_child_that_stays_is_killed_after_the_grace_period_and_no_sooner() {
    let graveyard = Graveyard::new();
    let sidecar = |name, grace| {
        graveyard
            .container(name, IGNORES_SIGTERM)
            .dies_with("main")
            .env("KUBEXIT_GRACE_PERIOD", grace)
    };
    let brief = sidecar("brief", "+0.5s").started().await;
    let endless = sidecar("endless", "never").started().await;
    let start = Instant::now();
    graveyard.write("main", DEAD);
    brief.exits_with(255).await;
    assert!(start.elapsed() >= millis(500));
    endless.prints("terminated").await;
    assert!(endless.is_running());
}

#[tokio::test]
async fn after_an_earlier_death_the_child_is_not_started() {
    let graveyard = Graveyard::new();
    graveyard.container("exited", "exit 1").spawn().exits_with(1).await;
    graveyard.hosts("unborn", Plan::new(&["no-such-command"])).spawn().exits_with(1).await;
    let killed = graveyard.container("killed", RUNS).started().await;
    killed.kill().await;
    graveyard.write("kubexit", DEAD);
    graveyard.write("windows", format!("\u{feff}{}", DEAD.replace('\n', "\r\n")));
    for dependency in ["exited", "unborn", "killed", "kubexit", "windows"] {
        let name = format!("after-{dependency}");
        graveyard
            .container(&name, RUNS)
            .dies_with(dependency)
            .spawn()
            .exits_unstarted_with(0)
            .await;
        assert_eq!(graveyard.summary(&name), "Died ExitCode: 0");
    }
}

#[tokio::test]
async fn a_killed_supervisor_is_noticed_although_its_child_lives_on() {
    let graveyard = Graveyard::new();
    let main = graveyard.container("main", RUNS).started().await;
    let sidecar = |name| graveyard.container(name, RUNS).dies_with("main").started();
    let sidecars = join_all(["one", "two"].map(sidecar)).await;
    join_all(sidecars.iter().map(Init::keeps_running)).await;
    main.kill().await;
    join_all(sidecars.iter().map(|sidecar| sidecar.exits_with(255))).await;
}

#[tokio::test]
async fn odd_tombstones_are_not_deaths_and_a_later_whole_one_is() {
    let graveyard = Graveyard::new();
    let cut_short = &DEAD[..DEAD.find("31.").unwrap()];
    let odd: [(&str, &[u8]); 6] = [
        ("empty", b""),
        ("alive", DEAD.lines().next().unwrap().as_bytes()),
        ("partial", cut_short.as_bytes()),
        ("binary", b"\xff\x00Died"),
        ("deep", &[b'['; 10_000]),
        ("stranger", DEAD.as_bytes()),
    ];
    odd.iter().for_each(|(name, content)| graveyard.write(name, content));
    std::fs::create_dir(graveyard.path.join("directory")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, graveyard.path.join("pipe"), 0o644.into()).unwrap();

    let names = "empty,alive,partial,binary,deep,directory,pipe,absent,sidecar";
    let sidecar = graveyard.container("sidecar", RUNS).dies_with(names).started().await;
    sidecar.keeps_running().await;
    graveyard.write("partial", DEAD);
    sidecar.exits_with(255).await;
}

#[tokio::test]
async fn a_death_that_makes_no_notification_is_found_too() {
    let (graveyard, elsewhere) = (Graveyard::new(), Graveyard::new());
    let sidecar = graveyard.container("sidecar", RUNS).dies_with("main").spawn();
    graveyard.shows("sidecar", "Born").await;
    std::os::unix::fs::symlink(elsewhere.path.join("main"), graveyard.path.join("main")).unwrap();
    sidecar.keeps_running().await;
    elsewhere.write("main", DEAD);
    sidecar.exits_with(255).await;
}
