//! Keeps `docs/reference.md` in step with the binary's schema, help and metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::support::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md");
/// What comes before it is written by hand.
const FIRST_GENERATED: &str = "## The Activation resource\n";
const UPDATE: &str = "UPDATE_REFERENCE";

#[tokio::test]
async fn the_reference_matches_the_code() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, _) = page.split_once(FIRST_GENERATED).unwrap();
    let current = [introduction, &resource().await, &commands().await, &metrics().await].concat();
    if std::env::var_os(UPDATE).is_some() {
        return fs::write(PAGE, current).unwrap();
    }
    let first_difference = page.lines().zip(current.lines()).find(|(old, new)| old != new);
    assert!(page == current, "run this test with {UPDATE}=1: {first_difference:#?}");
}

async fn printed(arguments: &[&str]) -> String {
    // So wide that no help is wrapped.
    let process = Launch::new(arguments).env("COLUMNS", "10000").spawn();
    process.exits_with(0).await;
    process.file("stdout")
}

fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let line = |cells: [String; N]| {
        format!("| {} |\n", cells.map(|it| it.replace('\n', " ").replace('|', r"\|")).join(" | "))
    };
    let rows: String = rows.into_iter().map(line).collect();
    format!("\n{}|{}\n{rows}", line(headings.map(String::from)), "---|".repeat(N))
}

async fn resource() -> String {
    let crds: Vec<Value> = serde_saphyr::from_multiple(&printed(&["crd"]).await).unwrap();
    let rows = |crd: &Value, part: &str| {
        fields("", &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part])
    };
    let section =
        |title: &str, rows| format!("\n### {title}\n{}", table(["Field", "Type", "Meaning"], rows));
    let [spec, status] = ["spec", "status"].map(|part| rows(&crds[0], part));
    // What an Environment has in common with an Activation is described once.
    let is_new = |[name, _, meaning]: &[String; 3]| {
        let is_nested = name.contains('.');
        !status.iter().chain(spec.iter().filter(|_| is_nested)).any(|it| it[2] == *meaning)
    };
    let [own_spec, own_status] = ["spec", "status"]
        .map(|part| Vec::from_iter(rows(&crds[1], part).into_iter().filter(is_new)));
    [
        FIRST_GENERATED,
        &section("spec", spec.clone()),
        &section("status", status.clone()),
        "\n## The Environment resource\n\nWhat its settings contain, and the rest of its status, is as in an Activation.\n",
        &section("An Environment's spec", own_spec),
        &section("An Environment's status", own_status),
    ]
    .concat()
}

fn fields(prefix: &str, schema: &Value) -> Vec<[String; 3]> {
    let mut rows = Vec::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required =
            schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let kind = type_of(field) + if is_required { ", required" } else { "" };
        let meaning = field["description"].as_str().unwrap_or_default().replace('*', r"\*");
        rows.push([format!("`{prefix}{name}`"), kind, meaning]);
        // Those are Kubernetes' own types.
        if name != "conditions" && name != "selector" {
            rows.extend(fields(&format!("{prefix}{name}."), field));
            rows.extend(fields(&format!("{prefix}{name}[]."), &field["items"]));
        }
    }
    rows
}

fn type_of(field: &Value) -> String {
    let is_duration = field["pattern"].as_str().is_some_and(|it| it.contains("never"));
    match (field["type"].as_str(), field["enum"].as_array()) {
        (_, Some(values)) => {
            values.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" / ")
        }
        (Some("array"), _) => format!("list of {}s", type_of(&field["items"])),
        _ if is_duration => "duration".into(),
        (kind, _) => kind.unwrap_or("integer or string").into(),
    }
}

/// The indented lines of a help text, each split into its term and what it says of that.
fn entries(help: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = help.lines().take_while(|line| !line.starts_with("Example"));
    lines.filter_map(|line| line.strip_prefix("  ")?.trim().split_once("  "))
}

async fn commands() -> String {
    let mut text = "\n## Commands and flags\n".to_owned();
    let overview = printed(&["-h"]).await;
    // Flags that several commands have alike are described under the first of them.
    let mut described = BTreeMap::new();
    for (name, job) in entries(&overview).filter(|(it, _)| !it.starts_with('-') && *it != "help") {
        let help = printed(&[name, "-h"]).await;
        let flags = entries(&help).filter(|(flag, _)| !flag.ends_with("--help"));
        let mut rows: Vec<_> = flags.map(|(flag, text)| flag_row(flag, text.trim())).collect();
        let mut repeated = BTreeMap::<_, Vec<_>>::new();
        for row in &rows {
            let first = *described.entry(row.clone()).or_insert(name);
            repeated.entry(first).or_default().push(row[0].clone());
        }
        repeated.retain(|first, flags| *first != name && flags.len() > 2);
        rows.retain(|row| repeated.values().all(|flags| !flags.contains(&row[0])));
        text += &format!("\n### wakegate {name}\n\n{}.\n", job.trim());
        if !rows.is_empty() {
            text += &table(["Flag", "Variable", "Meaning"], rows);
        }
        for (first, flags) in repeated {
            text += &format!("\nAs in [`{first}`](#wakegate-{first}): {}.\n", flags.join(", "));
        }
    }
    text
}

fn flag_row(flag: &str, meaning: &str) -> [String; 3] {
    let Some((before, rest)) = meaning.split_once(" [env: ") else {
        return [format!("`{flag}`"), String::new(), meaning.into()];
    };
    let (variable, after) = rest.split_once(']').unwrap();
    let variable = variable.split('=').next().unwrap();
    [format!("`{flag}`"), format!("`{variable}`"), format!("{before}{after}")]
}

/// Some series appear only with their first sample, so this scrapes after an error and a cold start,
/// and beside that a service in place and an Environment.
async fn metrics() -> String {
    let (shop, gate) = serve(scaled("1h"), []).await;
    shop.api.receives(1, Verb::Watch, "activations").await;
    shop.set_paused(true);
    gate.reaches("Paused").await;
    assert_eq!(gate.get("/").await.status, 503);
    shop.set_paused(false);
    gate.reaches("Asleep").await;
    let held = gate.enqueue(gate.get("/")).await;
    gate.reaches("Waking").await;
    let pod = Pod::listening();
    shop.list([pod.ready()]);
    held.reply().await.assert_ok();
    eventually("the cold start is counted", async || {
        gate.metric("cold_start_seconds_count").await > 0.0
    })
    .await;

    let failing = Pod::listening();
    failing.fail("/");
    shop.list([pod.ready(), failing.ready()]);
    // The series lasts only as long as the ejection, so the scrape that shows it is kept.
    let mut scrape = String::new();
    eventually("a pod is ejected", async || {
        gate.get("/").await;
        scrape = gate.admin("/metrics").await.body;
        scrape.lines().any(|it| it.starts_with("wakegate_pod_ejected{") && it.ends_with(" 1"))
    })
    .await;

    let in_place = Api::with_controllers().app("shop").in_place(scaled("1h"));
    let [replica] = in_place.api.replicas().await;
    in_place.shows("/path", "Holding").await;

    let preview = Preview::in_namespace(&in_place.api, "team-b")
        .enabled(json!({"schedule": [{"paused": true}]}));
    preview.shows("/saved/freed/pods", 5.0).await;

    scrape += &replica.admin("/metrics").await.body;
    let notes = |kind| -> BTreeMap<_, _> {
        scrape.lines().filter_map(|line| line.strip_prefix(kind)?.split_once(' ')).collect()
    };
    let types = notes("# TYPE ");
    let rows = notes("# HELP ").into_iter().map(|(name, meaning)| {
        let samples = scrape.lines().filter_map(|line| {
            let rest = line.strip_prefix(name)?;
            rest.strip_prefix("_count").unwrap_or(rest).strip_prefix('{')
        });
        let pairs = samples.flat_map(|labels| labels.split(','));
        let labels: BTreeSet<_> = pairs.filter_map(|pair| Some(pair.split_once('=')?.0)).collect();
        [format!("`{name}`"), types[name].into(), Vec::from_iter(labels).join(", "), meaning.into()]
    });
    format!("\n## Metrics\n{}", table(["Metric", "Type", "Labels", "Meaning"], rows))
}
