//! `wakegate-load run` against the sample backend and against servers that misbehave.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Backend, CHECK_FAILED, command, failing, number, passing, start};

/// Gives each connection `answer` and closes it. The channel gets the heads of the requests.
fn scripted(answer: &'static str) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/path?query", listener.local_addr().unwrap());
    let (heads, received) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = heads.send(head.join("\n"));
            let _ = stream.write_all(answer.as_bytes());
        }
    });
    (url, received)
}

#[test]
fn a_ramp_sends_exactly_its_requests_over_either_protocol() {
    for protocol in ["http", "h2c"] {
        let backend = Backend::start("");
        let flags =
            format!("--rate=0..100:1s,100 -d 500ms -X POST --body=hi --protocol={protocol}");
        let report = passing(&backend.run(&flags));
        assert_eq!(report["formatVersion"], 1);
        assert_eq!((&report["succeeded"], &report["failed"]), (&json!(100), &json!(0)));
        assert_eq!(backend.arrivals().len(), 100);
        let sent_in = |interval: usize| number(&report, &format!("/timeline/{interval}/sent"));
        assert!(sent_in(0) < sent_in(12));
    }
}

#[test]
fn a_freeze_of_two_seconds_in_ten_shows_as_a_p99_near_1900_ms() {
    let backend = Backend::start("");
    // With one connection, a generator that timed from the actual send would see one slow request.
    let run = start(&backend.run("--rate=50 --duration=10s --connections=1"));
    backend.await_arrivals(50);
    let frozen = backend.process.freeze(Duration::from_secs(2)).as_secs_f64() * 1e3;
    let report = run.report(Some(0));
    assert_eq!(report["succeeded"], 500);
    let p99 = number(&report, "/latencyMs/p99");
    assert!((1750.0..frozen + 1000.0).contains(&p99), "p99 {p99} ms, frozen for {frozen} ms");
    assert!(number(&report, "/latencyMs/p90") > 800.0);
}

#[test]
fn a_fixed_concurrency_is_reached_and_kept() {
    let backend = Backend::start("--work=500ms");
    let report = passing(&backend.run("--concurrency=4 --duration=2s"));
    assert_eq!(backend.peak_in_flight(), Some(4));
    assert!(number(&report, "/succeeded") <= 16.0);
    assert!(number(&report, "/latencyMs/p50") >= 500.0);
}

#[test]
fn the_harness_reports_its_own_stall() {
    let backend = Backend::start("");
    let run = start(&backend.run("--rate=50 --duration=4s"));
    backend.await_arrivals(1);
    run.freeze(Duration::from_secs(2));
    let bottlenecks = run.report(Some(0))["bottlenecks"].to_string();
    assert!(bottlenecks.contains("sent late"), "{bottlenecks}");
}

#[test]
fn the_harness_reports_too_few_connections() {
    let backend = Backend::start("--work=200ms");
    let report = passing(&backend.run("--rate=100 --duration=100ms --connections=2"));
    assert!(backend.peak_in_flight() <= Some(2));
    assert!(report["bottlenecks"].to_string().contains("--connections"));
}

#[test]
fn an_h2c_connection_takes_a_hundred_streams_and_the_rest_are_reported() {
    let backend = Backend::start("--work=1s");
    // The backend itself would take 200.
    let run = start(&backend.run("--protocol=h2c --connections=1 --concurrency=150 --duration=1m"));
    backend.await_arrivals(150);
    // Before the interruption, which frees streams sooner than the backend learns of it.
    let peak = backend.peak_in_flight();
    run.signal(Signal::INT);
    let report = run.report(CHECK_FAILED);
    assert!(matches!(peak, Some(2..=100)), "{peak:?}");
    assert!(report["bottlenecks"].to_string().contains("--connections"), "{report}");
}

#[test]
fn errors_are_told_apart() {
    let cases = [
        ("HTTP/1.0 503 No\r\nwakegate-error: queue-full\r\n\r\n", "status 503 queue-full"),
        ("HTTP/1.0 200 OK\r\ncontent-length: 9\r\n\r\nhalf", "body cut short"),
        ("gibberish\r\n\r\n", "invalid response"),
        ("", "closed before a response"),
    ];
    for (answer, cause) in cases {
        let report = failing(&format!("run {} --rate=20 -d 100ms", scripted(answer).0));
        assert_eq!(report["errors"], json!({cause: 2}));
    }

    let slow = Backend::start("--work=1h");
    let report = failing(&slow.run("--rate=20 -d 100ms --timeout=200ms"));
    assert_eq!(report["errors"], json!({"timeout": 2}));
    assert!(number(&report, "/latencyMs/p50") >= 200.0);

    let bound_but_deaf = tokio::net::TcpSocket::new_v4().unwrap();
    bound_but_deaf.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = bound_but_deaf.local_addr().unwrap();
    let report = failing(&format!("run http://{address} --rate=20 -d 100ms"));
    assert_eq!(report["errors"], json!({"connection refused": 2}));
}

#[test]
fn the_request_is_the_one_asked_for() {
    let (url, heads) = scripted("HTTP/1.0 200 OK\r\n\r\n");
    passing(&format!("run {url} -r 10 -d 100ms -X DELETE -H Host:shop.test -H X-Tag:one"));
    assert_eq!(heads.recv().unwrap(), "DELETE /path?query HTTP/1.1\nx-tag: one\nhost: shop.test");
}

#[test]
fn thresholds_set_the_exit_status() {
    let backend = Backend::start("--work=50ms");
    let run = |thresholds| backend.run(&format!("--rate=20 --duration=200ms {thresholds}"));
    passing(&run("--max-latency=p99=1m,max=1m --max-errors=0 --min-rate=0"));
    let report = failing(&run("--max-latency=p50=10ms --max-errors=1% --min-rate=100"));
    let checks = report["checks"].as_array().unwrap();
    assert_eq!(
        checks.iter().map(|check| &check["passed"]).collect::<Vec<_>>(),
        [false, true, false]
    );
}

#[test]
fn an_interrupted_run_reports_what_it_has_and_fails() {
    let backend = Backend::start("");
    let run = start(&backend.run("--concurrency=1 --duration=2m"));
    backend.await_arrivals(2);
    run.signal(Signal::INT);
    let report = run.report(CHECK_FAILED);
    assert!(number(&report, "/succeeded") >= 1.0);
    assert_eq!(report["checks"][0]["found"], "interrupted");
}

#[test]
fn the_page_stands_alone_and_escapes_what_a_server_says() {
    let (url, _) = scripted("HTTP/1.0 500 No\r\nwakegate-error: <script>\r\n\r\n");
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut run = command(&format!("run {url} --rate=20 -d 200ms --html"));
    let text = String::from_utf8(run.arg(file.path()).output().unwrap().stdout).unwrap();
    assert!(text.contains("status 500 <script>") && text.contains("FAIL"), "{text}");
    let page = std::fs::read_to_string(file.path()).unwrap();
    assert!(page.contains("status 500 &lt;script&gt;") && page.contains("Errors a second"));
    for outside in ["<script", "src=", "href=", "url(", "NaN"] {
        assert!(!page.contains(outside), "{outside}");
    }
}
