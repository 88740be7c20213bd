//! The manual's links lead somewhere, and its tutorial prints what it says.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use regex_lite::Regex;

use crate::harness::{Playground, repo, until};

/// A command of the tutorial, and the lines that follow it.
#[derive(Debug, Default)]
struct Step {
    command: String,
    output: Vec<String>,
}

/// Returns the steps in the `console` blocks of a page.
fn steps(page: &str) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    let blocks = page.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    for line in blocks.flat_map(str::lines) {
        match (line.strip_prefix("$ "), steps.last_mut()) {
            (Some(command), _) => steps.push(Step { command: command.into(), ..Step::default() }),
            (None, Some(step)) if step.command.contains("<<EOF") && !step.command.ends_with("\nEOF") => {
                step.command += &format!("\n{line}");
            }
            (None, step) => step.unwrap().output.push(line.into()),
        }
    }
    steps
}

impl Step {
    /// A line of `…` stands for any lines, and `…` within a line for any text. The widths of columns do not count.
    fn shows(&self, printed: &str) -> bool {
        let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
        let pattern_of = |line: &String| match line.as_str() {
            "…" => "(?:.*\n)*".into(),
            line => regex_lite::escape(&squeeze(line)).replace('…', ".*"),
        };
        let pattern: String = self.output.iter().map(pattern_of).collect();
        Regex::new(&format!("^{pattern}$")).unwrap().is_match(&printed.lines().map(squeeze).collect::<String>())
    }

    /// A person types more slowly than the operator acts, so the test may have to look again.
    fn only_looks(&self) -> bool {
        ["kubectl get", "curl"].iter().any(|prefix| self.command.starts_with(prefix))
    }

    /// Returns what the command prints to a terminal. The exit status 2 means an error, which no step may meet.
    fn run(&self, environment: &Path) -> String {
        let script = format!("exec 2>&1; source \"$0\" || exit\n{}", self.command);
        let output = Command::new("bash").args(["-c", &script]).arg(environment).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert_ne!(output.status.code(), Some(2), "`{}` printed:\n{printed}", self.command);
        printed
    }
}

#[test]
#[ignore = "it takes two and a half minutes"]
fn the_tutorial_prints_what_it_says() {
    let steps = steps(&fs::read_to_string(repo("docs/tutorial.md")).unwrap());
    assert!(steps.len() > 20, "{steps:?}");
    let playground = Playground::start();
    let environment = playground.environment.clone();
    let reader = thread::spawn(move || {
        for step in steps {
            let printed = until(|| step.run(&environment), |printed| step.shows(printed) || !step.only_looks());
            assert!(step.shows(&printed), "`{}` printed:\n{printed}", step.command);
        }
    });
    playground.publish_amis_until(|| reader.is_finished());
    reader.join().unwrap();
}

#[test]
fn only_an_ellipsis_lets_the_output_differ() {
    let [step] = &steps("```console\n$ get\nNAME  AGE\nweb   …\n…\ndone\n```")[..] else { panic!() };
    for (printed, is_shown) in [
        ("NAME AGE\nweb 3s\ndone\n", true),
        ("NAME AGE\nweb 3s\ngpu 4s\n\ndone\n", true),
        ("NAME AGE\ngpu 3s\ndone\n", false),
        ("NAME AGE\nweb 3s\n", false),
        ("NAME AGE\nweb 3s\ndone\nerror\n", false),
    ] {
        assert_eq!(step.shows(printed), is_shown, "{printed}");
    }
}

fn pages() -> Vec<PathBuf> {
    let docs = walkdir::WalkDir::new(repo("docs")).into_iter().map(|entry| entry.unwrap().into_path());
    docs.filter(|path| path.is_file()).chain(["README.md", "CHANGELOG.md"].map(repo)).collect()
}

/// Returns the anchors that GitHub gives the headings of a page.
fn anchors(page: &Path) -> BTreeSet<String> {
    let text = fs::read_to_string(page).unwrap();
    let headings = text.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches(['#', ' ']));
    let is_kept = |character: &char| character.is_alphanumeric() || *character == '-';
    headings.map(|heading| heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect()).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages() {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.parent().unwrap().join(&found[1]) };
            if !target.exists() || found.get(2).is_some_and(|anchor| !anchors(&target).contains(anchor.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            checked += 1;
        }
    }
    assert!(broken.is_empty() && checked > 100, "of {checked} links, these are broken: {broken:#?}");
}
