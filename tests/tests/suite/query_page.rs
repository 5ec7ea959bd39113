//! The report and the live page, in headless Chromium.

use std::fs;
use std::time::{Duration, Instant};

use ledger_tests::{Browser, CommandExt, Sandbox, need, sandbox, wait_until};
use serde_json::json;

use crate::query_ledger::{Book, DAY};
use crate::query_serve::{Served, decide, overwrite};

const HOSTILE: &str = "</script><!--<img src=x onerror=alert(1)>\"'><svg onload=alert(2)>@@script@@${alert(3)}\u{202e}\u{1b}[2j";
const HOSTILE_AS_SHOWN: &str = r#"</script><!--<img src=x onerror=alert(1)>"'><svg onload=alert(2)>@@script@@${alert(3)}\u{202e}\u{1b}[2j"#;

fn incident() -> Book {
    let mut book = Book::new();
    let parents = json!([{"pid": 1, "proc": "1-1-1"}]);
    book.process(1, "/usr/bin/agent", "a.service");
    book.add("process.start", 2, 0, json!({"proc": "2-1-1", "exe": "/usr/bin/curl", "parents": parents}));
    book.attempt(1, 1, json!({"ip": "192.0.2.1"})).name(1, "tls", "api.example").close(1, 1500);
    book.at("10:20:00");
    book.add(
        "gap",
        0,
        0,
        json!({"from": format!("{DAY}T10:10:00Z"), "to": format!("{DAY}T10:20:00Z"), "cause": "crash"}),
    );
    book.at("10:50:00")
        .attempt(2, 2, json!({"ip": "203.0.113.6"}))
        .name(2, "tls", "drop.example")
        .close(2, 7_000_000);
    book.at("11:00:00").attempt(2, 3, json!({"ip": "203.0.113.9"}));
    book.add(
        "policy.deny",
        2,
        3,
        json!({"rule": "deny[0]", "text": "203.0.113.9/32", "reason": "it is denied"}),
    );
    book.sync();
    book
}

/// Writes a report with `options`, and opens it.
fn open_report(s: &Sandbox, browser: &mut Browser, book: &Book, options: &str, code: i32) {
    let file = s.path(format!("{}.html", fastrand::u64(..)));
    book.command(&format!("report {options}")).arg("-o").arg(&file).run().code(code);
    browser.open("about:blank");
    browser.open(&format!("file://{}", file.display()));
    browser.wait_for_text("#status", "Checked");
}

/// How many columns of the chart hold a colour of the page's.
fn columns_of(browser: &mut Browser, colour: &str) -> u64 {
    let script = format!(
        "{{ const canvas = document.querySelector('canvas'), {{ width, height }} = canvas;
        const hex = getComputedStyle(document.body).getPropertyValue('--{colour}');
        const wanted = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
        const copy = new OffscreenCanvas(width, height).getContext('2d');
        copy.drawImage(canvas, 0, 0);
        const {{ data }} = copy.getImageData(0, 0, width, height), columns = new Set();
        for (let at = 0; at < data.length; at += 4)
          if (wanted.every((value, part) => Math.abs(data[at + part] - value) < 5)) columns.add((at / 4) % width);
        columns.size }}"
    );
    browser.eval(&script).as_u64().unwrap()
}

#[test]
fn a_report_shows_the_incident_and_loads_nothing() {
    need!("chromium");
    let s = sandbox!();
    let (mut browser, book) = (Browser::start(&s), incident());
    open_report(&s, &mut browser, &book, &format!("--since {DAY}T10:00"), 0);
    for (selector, text) in [
        ("#asked", "--since 2100"),
        ("#verdict", "Intact, but incomplete"),
        ("#verdict", "overlaps a gap from 2100-01-01 10:10:00 UTC to 2100-01-01 10:20:00 UTC (crash)"),
        ("#destinations tbody tr", "drop.example"),
        ("#destinations tbody tr", "7.0 MB"),
        ("#denials", "rule: 203.0.113.9/32"),
        ("#processes .child", "/usr/bin/curl"),
    ] {
        assert!(browser.text(selector).contains(text), "{selector}: {}", browser.text(selector));
    }
    // The gap is a sixth of the hour.
    wait_until("the gap in the chart", || (150..220).contains(&columns_of(&mut browser, "warn")));
    assert!(columns_of(&mut browser, "accent") > 0 && columns_of(&mut browser, "bad") > 0);

    browser.type_in("#find", "API.exa");
    browser.wait_for_text("#destinations", "1 of 3");
    assert!(!browser.text("#destinations").contains("drop.example"));
    assert_eq!(browser.requests().len(), 1);

    overwrite(&book.segments()[0], "203.0.113.6", b'1');
    open_report(&s, &mut browser, &book, "", 1);
    assert_eq!(browser.text("#verdict strong"), "CHANGED");
    assert!(
        browser.text("#destinations").contains("api.example")
            && !browser.text("main").contains("drop.example")
    );
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn the_live_page_filters_follows_and_says_when_it_is_out_of_date() {
    need!("chromium");
    let s = sandbox!();
    let (mut browser, mut book) = (Browser::start(&s), incident());
    let served = Served::start(book.command(&format!("serve --since {DAY}T10:00")));
    browser.open(&served.url);
    browser.wait_for_text("#destinations", "api.example");

    browser.type_in("[name=program]", "agent");
    browser.click("[type=submit]");
    browser.wait_for_text("#totals", "1.5 kB");
    assert!(!browser.text("main").contains("drop.example"));
    browser.eval("history.back()");
    browser.wait_for_text("#totals", "7.0 MB");
    browser.drag(".u-over", 0.7, 0.9);
    wait_until("the time to narrow", || !browser.text("#destinations").contains("api.example"));
    assert!(
        browser.text("#destinations").contains("drop.example") && !browser.text("#verdict").contains("gap")
    );
    browser.type_in("[name=port]", "https");
    browser.click("[type=submit]");
    browser.wait_for_text("#failure", "is not a port");
    browser.click("[type=reset]");
    browser.wait_for_text("#destinations", "api.example");
    browser.click("#destinations b button");
    wait_until("one host", || !browser.text("#destinations").contains("api.example"));
    assert_eq!(browser.eval("document.querySelector('[name=host]').value"), "drop.example");

    book.attempt(2, 4, json!({"ip": "203.0.113.7"})).name(4, "tls", "new.drop.example").sync();
    browser.wait_for_text("#destinations", "new.drop.example");
    overwrite(&book.segments()[0], "203.0.113.7", b'1');
    browser.wait_for_text("#verdict", "CHANGED");
    served.process.kill();
    browser.wait_for_text("#failure", "out of date");
    assert_eq!(browser.text("#verdict"), "");
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn a_real_flow_reaches_the_live_page_within_a_second() {
    need!("chromium");
    let s = sandbox!();
    let (mut browser, _daemon) = (Browser::start(&s), s.daemon(&[]));
    let mut serve = s.vpnw();
    serve.arg("serve").arg(s.book());
    let served = Served::start(serve);
    browser.open(&served.url);
    browser.wait_for_text("#verdict", "Vouched for by key");
    // A busy machine can hold up any one flow, but not all of them.
    let is_prompt = |port: u16| {
        let send =
            format!("from socket import *; socket(AF_INET, SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {port}))");
        s.python(&send).run().success();
        let sent = Instant::now();
        browser.wait_for_text("#flows", &format!("udp 127.0.0.1:{port}"));
        println!("shown after {:?}", sent.elapsed());
        sent.elapsed() < Duration::from_secs(1)
    };
    assert!((7001..7020).any(is_prompt));
}

#[test]
fn hostile_text_in_every_field_stays_text() {
    need!("chromium");
    let s = sandbox!();
    let (mut browser, mut book, x) = (Browser::start(&s), Book::new(), HOSTILE);
    let parents = json!([{"pid": 9, "proc": "parent", "exe": x}]);
    let process =
        json!({"proc": x, "exe": x, "cmd": x, "argv": [x, x], "unit": x, "agent": x, "parents": parents});
    book.add("process.start", 1, 0, process).add("run.start", 0, 0, json!({"unseen": [x], "door": x}));
    book.attempt(1, 1, json!({"proc": x, "proto": x, "path": x, "delegates": x, "candidates": [x]}));
    book.add("connection.name", 0, 1, json!({"source": "tls", "host": x, "missing": x, "denied": x}));
    book.add("connection.error", 0, 1, json!({"error": x})).add(
        "dns.query",
        1,
        0,
        json!({"host": format!("a{x}")}),
    );
    book.add("policy.deny", 1, 0, json!({"proto": "dns", "host": x, "rule": x, "text": x, "reason": x}));
    book.add("gap", 0, 0, json!({"cause": x, "detail": x})).add("process.leave", 1, 0, json!({"to": x}));
    book.add("process.exit", 1, 0, json!({"proc": x, "signal": x})).end();
    decide(s.dir(), &book.path(), x, x);

    let served = Served::start(book.command("serve"));
    for is_live in [false, true] {
        match is_live {
            true => browser.open(&served.url),
            false => open_report(&s, &mut browser, &book, "", 0),
        }
        browser.wait_for_text("#status", if is_live { "Watching" } else { "Checked" });
        for part in
            ["verdict", "alarms", "destinations", "lookups", "denials", "decisions", "processes", "flows"]
        {
            let text = browser.text(&format!("#{part}"));
            assert!(
                text.contains(HOSTILE_AS_SHOWN) && !text.contains(['\u{202e}', '\u{1b}']),
                "{part}: {text}"
            );
        }
        assert_eq!(browser.eval("document.querySelectorAll('img, svg, script').length"), 2);
    }
    browser.click("#destinations b button");
    browser.wait_for_text("#failure", "is not a host pattern");
    assert!(browser.requests().iter().all(|url| !url.ends_with("/x")));
    assert_eq!(browser.complaints(), [""; 0]);
    // Were the page to slip, its policy would still refuse markup.
    assert_eq!(
        browser.eval("try { document.body.innerHTML = '<b>' } catch (error) { error.name }"),
        "TypeError"
    );
}

/// `VPNW_TEST_FLOWS=1000000` tries the full size.
#[test]
fn a_scan_opens_and_its_smallest_flow_can_be_found() {
    need!("chromium");
    let s = sandbox!();
    let flows: u64 = std::env::var("VPNW_TEST_FLOWS").map_or(30_000, |flows| flows.parse().unwrap());
    let (mut browser, mut book) = (Browser::start(&s), Book::new());
    book.process(1, "/usr/bin/scan", "a.service");
    for conn in 1..=flows {
        let ip = std::net::Ipv4Addr::from_bits(0x0a00_0000 + conn as u32);
        book.attempt(1, conn, json!({"ip": ip})).close(conn, conn);
        if conn % 100_000 == 0 {
            book.rotate();
        }
    }
    book.attempt(1, flows + 2, json!({"proto": "unix", "path": "/run/engine", "delegates": "engine"}));
    book.close(flows + 2, 0).sync();
    let mut lap = Instant::now();
    let mut tell = |step| println!("{step}: {:?}", std::mem::replace(&mut lap, Instant::now()).elapsed());

    open_report(&s, &mut browser, &book, "", 0);
    tell("report written and shown");
    assert_eq!(browser.text("#destinations .tag").replace(',', ""), (flows + 1).to_string());
    assert!(
        browser.text("#alarms").contains("/run/engine")
            && browser.text("#destinations").contains("/run/engine")
    );
    let largest = std::net::Ipv4Addr::from_bits(0x0a00_0000 + flows as u32);
    assert!(browser.text("#destinations tbody tr").contains(&format!("{largest}:443")));
    assert!(browser.text("#destinations .footer").contains("more are not on this page"));
    assert!(browser.eval("document.documentElement.outerHTML.length").as_u64().unwrap() < 2_000_000);
    browser.click("#destinations .more");
    assert_eq!(browser.eval("document.querySelectorAll('#destinations tbody tr').length"), 2001);
    tell("unfolded");

    let served = Served::start(book.command("serve"));
    tell("served");
    browser.open(&served.url);
    browser.wait_for_text("#status", "Live");
    tell("live page shown");
    book.at("10:00:01").attempt(1, flows + 1, json!({"ip": "192.0.2.1"})).sync();
    browser.wait_for_text("#flows", "192.0.2.1");
    tell("new flow shown");
    browser.type_in("[name=ip]", "10.0.0.1");
    browser.click("[type=submit]");
    browser.wait_for_text("#destinations tbody tr", "10.0.0.1:443");
    tell("filtered");
    let status = fs::read_to_string(format!("/proc/{}/status", served.process.pid())).unwrap();
    println!("{}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap());
}

#[test]
fn a_report_never_replaces_evidence_or_leaves_half_a_file() {
    let (book, dir) = (incident(), tempfile::tempdir().unwrap());
    let report = |file: &std::path::Path| book.command("report").arg("-o").arg(file).run();
    let (segment, link) = (&book.segments()[0], dir.path().join("link.html"));
    std::os::unix::fs::symlink(segment, &link).unwrap();
    for file in [segment, &link, &book.path().join("lease")] {
        report(file).code(2).one_line_error("could overwrite a ledger");
    }
    report(&dir.path().join("absent/report.html")).code(2).one_line_error("cannot write");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    book.command("report -o here.html").current_dir(dir.path()).run().success().stderr_has("intact");
    assert!(
        fs::read_to_string(dir.path().join("here.html")).unwrap().contains("Permission is hereby granted")
    );
    book.run("report -o -").success().stdout_has("drop.example");
}

#[test]
fn a_report_replaces_nothing_but_a_report() {
    let (book, dir) = (incident(), tempfile::tempdir().unwrap());
    let report = |name: &str| book.command("report").arg("-o").arg(dir.path().join(name)).run();
    let others = [
        ("machine.key", "secret\n"),
        ("trace.log", "{}\n"),
        ("empty", ""),
        ("mine.html", "<!doctype html>\n"),
    ];
    for (name, text) in others {
        fs::write(dir.path().join(name), text).unwrap();
        report(name).code(2).one_line_error("is not a report");
        assert_eq!(fs::read_to_string(dir.path().join(name)).unwrap(), text);
    }
    report("again.html").success();
    report("again.html").success();
}
