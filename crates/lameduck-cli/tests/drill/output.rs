//! The three formats.

use crate::harness::{Drill, Finished};

/// One failure and one pass, from a service whose output is as awkward as it can be.
fn drill(format: &str) -> Finished {
    let script = r#"printf '\033[31m<b>"&]]>\033[0m\a\377\r::error::forged\n'; exec "$@""#;
    let arguments = format!("--url @@/work?ms=20 --only exit,accept-queue --format {format}");
    Drill::new(&arguments)
        .env("FAULT", "abandons-the-queue")
        .shell(script)
        .run()
}

const CLEANED: &str = "<b>\"&]]>\u{fffd}\u{fffd}\n::error::forged\n";

#[test]
fn text_explains_a_failure_and_sends_a_pipe_no_escape_codes() {
    let finished = drill("text");
    for words in [
        "pass  exit",
        "▲ signal",
        "  Rust  ",
        "  Go  ",
        "  Node  ",
        "\n  │ ::error::forged\n",
    ] {
        finished.exits(1).says(words);
    }
    assert!(
        !finished
            .stdout
            .contains(|c: char| c.is_control() && c != '\n')
    );
    assert_eq!(finished.stderr, "");
}

#[test]
fn json_holds_the_counts_the_timeline_and_the_output() {
    let report = drill("json").exits(1).json();
    assert_eq!(report["verdict"], "fail");
    assert_eq!(report["requests"]["lost"], 4);
    assert_eq!(report["scenarios"][0]["runs"][0]["exit"]["code"], 0);
    let run = &report["scenarios"][1]["runs"][0];
    assert!(run["output"].as_str().unwrap().starts_with(CLEANED));
    let after_signal = &run["timeline"]["steps"].as_array().unwrap()
        [run["timeline"]["zero"].as_u64().unwrap() as usize..];
    assert_eq!(
        after_signal
            .iter()
            .map(|step| step["lost"].as_u64().unwrap())
            .sum::<u64>(),
        4
    );
}

#[test]
fn junit_is_well_formed_whatever_the_service_wrote() {
    let finished = drill("junit");
    let document = roxmltree::Document::parse(&finished.exits(1).stdout).unwrap();
    let element = |name| {
        document
            .descendants()
            .find(|node| node.has_tag_name(name))
            .unwrap()
    };
    assert_eq!(element("testsuite").attribute("tests"), Some("2"));
    assert_eq!(
        element("failure").parent().unwrap().attribute("name"),
        Some("accept-queue")
    );
    assert!(element("system-out").text().unwrap().starts_with(CLEANED));
}

#[test]
fn a_drill_that_cannot_run_still_writes_a_report_for_ci() {
    let run = |format| {
        Drill::new("--url @@")
            .args(&["--format", format, "--", "./absent"])
            .run()
    };
    let report = run("json").exits(2).json();
    assert_eq!(report["verdict"], "inconclusive");
    assert!(
        report["error"]["message"]
            .as_str()
            .unwrap()
            .contains("./absent")
    );
    run("junit").exits(2).says("errors=\"1\"");
}

#[test]
fn a_bad_command_line_still_gets_a_report_for_ci() {
    for (arguments, words) in [
        ("--url @@ --format json --grace soon", "such as 30s"),
        ("--url @@ --grace soon --format=json", "such as 30s"),
        ("--url @@ --grase 1 --format json", "'--grace'"),
        ("--format json", "--url"),
    ] {
        let report = Drill::new(arguments).run().exits(2).json();
        assert_eq!(report["verdict"], "inconclusive");
        let message = report["error"]["message"].as_str().unwrap();
        assert!(
            message.contains(words) && !message.contains("Usage"),
            "{message}"
        );
    }
    let junit = Drill::new("--grace soon --format junit").run();
    junit.exits(2).says("errors=\"1\"");
    let theirs = Drill::new("--grace soon -- ./server --format json").run();
    assert_eq!(theirs.exits(2).stdout, "");
}

#[test]
fn the_list_comes_as_json_too() {
    let text = Drill::new("--list").run().stdout;
    let list = Drill::new("--list --format json").run().exits(0).json();
    let scenarios = list["scenarios"].as_array().unwrap();
    assert_eq!(scenarios.len(), text.lines().count());
    for (scenario, line) in scenarios.iter().zip(text.lines()) {
        assert_eq!(scenario["name"].as_str(), line.split(' ').next());
        assert_eq!(scenario["needs"].is_string(), line.contains("(--"));
    }
    let junit = Drill::new("--list --format junit").run();
    junit.exits(2).says("no JUnit form");
}

#[test]
fn every_listed_scenario_is_in_the_manual() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/drill.md"))
            .unwrap();
    let finished = Drill::new("--list").run();
    assert_eq!(finished.exits(0).stdout.lines().count(), 15);
    for line in finished.stdout.lines() {
        let name = line.split(' ').next().unwrap();
        assert!(manual.contains(&format!("| `{name}` |")), "{name}");
    }
}
