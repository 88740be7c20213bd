//! The command line. Results go to standard output and diagnostics to standard error.

mod command;
mod doctor;
mod history;
mod holds;
mod import;

mod plan;
mod run;
mod status;
mod workloads;
mod yaml;

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::holds::{cleanup, freeze, thaw};
use crate::cluster::{self, Cluster, Kind};
use crate::karpenter::Crd;
use crate::{Failure, NAME, api, text};

/// Keeps Karpenter's EC2NodeClasses as declared in Git, and rolls changes out to their nodes safely
#[derive(Parser)]
#[command(name = NAME, version, max_term_width = 100)]
#[command(after_help = "Example:\n  nodeclass-keeper doctor\n  nodeclass-keeper import default > default.yaml\n  \
                        nodeclass-keeper plan -f default.yaml")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Options),
    Plan(plan::Options),
    Import(import::Options),
    Doctor(doctor::Options),
    Status(status::Options),
    #[command(flatten)]
    Operator(command::Subcommand),
    History(history::Options),
    Freeze(freeze::Options),
    Thaw(thaw::Options),
    Cleanup(cleanup::Options),
    /// Print the CRDs of DesiredNodeClass and NodeClassRollout
    #[command(after_help = "Example:\n  nodeclass-keeper crd | kubectl apply --server-side -f -")]
    Crd,
    /// Print a shell completion script
    #[command(after_help = "Example:\n  source <(nodeclass-keeper completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The deadline of each request [default: 10 for run, else 5]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=3600))]
    request_timeout: Option<u64>,
}

impl Connection {
    async fn open(&self, default_seconds: u64) -> Result<Cluster, Failure> {
        let deadline = Duration::from_secs(self.request_timeout.unwrap_or(default_seconds));
        Cluster::connect(self.kubeconfig.as_deref(), self.context.as_deref(), deadline).await
    }

    /// `--kubeconfig` and `--context` as they were given, for a command that is suggested.
    fn flags(&self) -> String {
        let kubeconfig = self.kubeconfig.as_ref().map(|path| path.to_string_lossy());
        let flags = [("kubeconfig", kubeconfig.as_deref()), ("context", self.context.as_deref())];
        let quoted = |word: &str| match word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c)) {
            true => word.to_owned(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        };
        flags.into_iter().filter_map(|(flag, value)| Some(format!(" --{flag}={}", quoted(value?)))).collect()
    }

    /// For a person who is waiting: the cluster, and the version at which it stores classes.
    async fn open_with_karpenter(&self) -> Result<(Cluster, String), Failure> {
        let cluster = self.open(5).await?;
        let missing = || {
            format!(
                "{}: Karpenter's CRD {} is not installed. Is this the right cluster?",
                cluster.url(),
                Kind::CLASS.crd_name()
            )
        };
        let version = storage_version(&cluster).await?.ok_or_else(missing)?;
        Ok((cluster, version))
    }
}

/// Returns the API version in which Karpenter's classes are stored, or None if its CRD is not installed.
async fn storage_version(cluster: &Cluster) -> Result<Option<String>, Failure> {
    let crd: Option<Crd> = cluster.crd(Kind::CLASS).await.map_err(failure(cluster))?;
    Ok(crd.map(|crd| crd.storage_version().to_owned()))
}

fn failure(cluster: &Cluster) -> impl Fn(cluster::Error) -> Failure {
    |error| {
        let advice = match error {
            cluster::Error::Denied(_) => "The command's --help lists the rights that it needs",
            cluster::Error::Unavailable(_) => "Check the connection, --context and --request-timeout",
            _ => "Try again",
        };
        format!("{}: {error}. {advice}", cluster.url())
    }
}

/// Writes a result. Colours are dropped unless it goes to a terminal that wants them.
fn print(text: &str) -> Result<(), Failure> {
    let mut out = anstream::stdout();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(format!("cannot write the output: {error}")),
        _ => Ok(()),
    }
}

fn print_json(value: &impl serde::Serialize) -> Result<(), Failure> {
    let json = serde_json::to_string_pretty(value).map_err(|error| error.to_string())?;
    print(&(text::visible_json(&json) + "\n"))
}

fn diagnose(level: &str, message: &str) {
    for line in message.lines() {
        // There is nowhere left to report a closed standard error.
        let _ = writeln!(std::io::stderr(), "{level}: {}", text::one_line(line));
    }
}

fn confirm(question: &str, yes: bool) -> Result<bool, Failure> {
    if yes {
        return Ok(true);
    }
    if !std::io::stdin().is_terminal() {
        return Err("nothing was done: there is no terminal to ask on. Pass --yes".into());
    }
    let mut answer = String::new();
    let asked = write!(std::io::stderr(), "{question} [y/N] ").and_then(|()| std::io::stdin().read_line(&mut answer));
    asked.map_err(|error| format!("cannot ask: {error}. Pass --yes"))?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Runs the `nodeclass-keeper` command with the arguments of this process.
pub fn main() -> ExitCode {
    let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    let is_plugin = program.file_name().is_some_and(|name| name.to_string_lossy().starts_with("kubectl-"));
    let command = Cli::command().bin_name(if is_plugin { "kubectl nodeclass-keeper" } else { NAME });
    let cli = Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());

    // One thread: the work is waiting, and each further thread would cost a memory arena.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(|error| format!("cannot start: {error}")).and_then(|runtime| {
        let result = runtime.block_on(dispatch(cli));
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    ExitCode::from(result.unwrap_or_else(|failure| {
        diagnose("error", &failure);
        2
    }))
}

/// Returns the exit status.
async fn dispatch(Cli { command, connection }: Cli) -> Result<u8, Failure> {
    match command {
        Command::Run(options) => run::run(options, &connection).await.map(|()| 0),
        Command::Plan(options) => plan::run(options, &connection).await,
        Command::Import(options) => import::run(options, &connection).await.map(|()| 0),
        Command::Doctor(options) => doctor::run(options, &connection).await,
        Command::Status(options) => status::run(options, &connection).await,
        Command::Operator(subcommand) => command::run(subcommand, &connection).await,
        Command::History(options) => history::run(options, &connection).await.map(|()| 0),
        Command::Freeze(options) => freeze::run(options, &connection).await.map(|()| 0),
        Command::Thaw(options) => thaw::run(options, &connection).await,
        Command::Cleanup(options) => cleanup::run(options, &connection).await,
        Command::Crd => print(&api::crds().map(|crd| yaml::write(&serde_json::json!(crd))).join("---\n")).map(|()| 0),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), NAME, &mut script);
            print(&String::from_utf8_lossy(&script)).map(|()| 0)
        }
    }
}
